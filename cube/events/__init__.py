"""Event logs: which item was seen in which stream, and when."""
