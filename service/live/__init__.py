"""Readings that arrive continuously, from agents or a watched folder."""
