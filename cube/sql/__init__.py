"""SQL over a cube: its tables in DuckDB, and the limits on SQL that comes over HTTP."""
