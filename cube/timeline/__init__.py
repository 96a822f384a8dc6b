"""Durations, calendars, grids and windows. Times are microseconds since 1970 UTC."""
