"""A picture for each kind of result. Matplotlib is slow to import, so these load on first use."""
