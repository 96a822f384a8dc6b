"""A simulated data centre, and a tour of the cube on its readings."""
