"""Reading a kernel: its Python is run once on symbolic tiles, which writes a tile program."""
