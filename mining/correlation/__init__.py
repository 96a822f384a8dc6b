"""Pairs of series that move together."""
