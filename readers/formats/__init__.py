"""Tables in files that are not delimited text.

Each of `columnar` (Parquet and Arrow), `workbooks`, `json_files` and `netcdf` opens a file as
sources, helped by the modules that share its prefix.
"""
