"""Plans views and computes their cells."""
