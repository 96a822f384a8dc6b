"""The cube in a browser."""
