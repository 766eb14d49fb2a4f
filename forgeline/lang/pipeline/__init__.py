"""The pipeline language: Funcs and their schedules."""
