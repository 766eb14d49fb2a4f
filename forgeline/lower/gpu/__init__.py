"""The passes that turn GPU loops into kernels and launches."""
