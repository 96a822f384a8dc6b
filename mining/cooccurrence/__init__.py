"""Sets of items that keep turning up together in different streams."""
