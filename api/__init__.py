"""An OLAP stream cube on Dask."""
