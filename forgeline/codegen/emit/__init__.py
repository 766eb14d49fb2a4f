"""Statements and expressions as LLVM text."""
