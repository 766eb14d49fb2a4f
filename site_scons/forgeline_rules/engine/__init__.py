"""Decides whether a step must run, runs it, and remembers. Knows nothing of SCons, labels or rules."""
