"""Turns a user's data into batches of readings."""
