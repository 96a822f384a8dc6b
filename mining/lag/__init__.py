"""Local lag correlation: who leads whom, by how long, and from when to when."""
