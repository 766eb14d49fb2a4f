"""Rewrite the operations that a machine lacks, or does badly, in terms of those that it has."""
