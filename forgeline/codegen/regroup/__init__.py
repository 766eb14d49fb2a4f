"""Rewrites for CPUs that look at all of a statement's expressions together."""
