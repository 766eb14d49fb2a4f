"""One table and one chart of all benchmarks."""
