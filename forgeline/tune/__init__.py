"""The tuner: it measures candidates for a library's knobs, and writes the best into `<name>.tuned.toml`."""
