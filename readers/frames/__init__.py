"""Tables that are already in memory, as sources."""
