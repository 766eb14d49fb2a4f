"""IR-to-IR passes. `passes` lists them in order."""
