"""Running compiled code in this process."""
