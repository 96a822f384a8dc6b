"""A cube behind a running service: the client, and what both ends say to each other."""
