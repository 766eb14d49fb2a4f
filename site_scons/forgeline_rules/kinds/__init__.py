"""The rules. Each module has a `Kind`: its attributes, and the function that turns it into steps for one platform."""
