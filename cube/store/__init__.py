"""Immutable files, and the catalog that says which of them are current."""
