"""Host code: what calls the runtime, and the functions that a library exports."""
