"""Index arithmetic: one normal form, one prover, and the analyses built on them."""
