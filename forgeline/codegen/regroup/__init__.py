"""Rewrites that look at a whole statement or loop, and that fit it to the machine."""
