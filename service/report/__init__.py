"""From a user's files to a cube, and from a cube to one HTML page of what stands out in it."""
