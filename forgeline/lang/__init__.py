"""The front ends: what users write, and how it becomes IR."""
