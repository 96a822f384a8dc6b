"""The schema, the time grid, readers, the store and the view planner."""
