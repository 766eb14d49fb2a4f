"""What the compiler and the build rules agree on. Imports the standard library only."""
