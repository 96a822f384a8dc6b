"""Starting or joining Dask, and the jobs that run there."""
