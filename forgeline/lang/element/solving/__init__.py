"""Factors, and the least-squares solvers that are made from them."""
