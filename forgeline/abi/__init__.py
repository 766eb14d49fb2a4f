"""How compiled functions look from outside: headers, symbols, metadata and Python wrappers."""
