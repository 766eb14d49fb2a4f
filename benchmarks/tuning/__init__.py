"""The tuner's benchmarks."""
