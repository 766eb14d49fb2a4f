"""The steps from the Python of a user to files: discover, evaluate, compile and archive."""
