"""Slow, obvious twins of the algorithms. Nothing here imports the package."""
