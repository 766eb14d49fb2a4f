"""The autoscheduler beside Halide's, and beside schedules written by hand."""
