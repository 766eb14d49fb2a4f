"""A subset of Python, read from its source: functions and streams."""
