"""Writing LLVM text, and running LLVM on it. Nothing here knows our statements or operations."""
