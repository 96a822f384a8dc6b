"""The file formats. Each module that ends in a call of `declare` adds one.

delimited                               CSV and its kin, with the help of `readers.text`
parquet, arrow
excel                                   with `excel_loader`
json_documents, json_lines              with `json_tables`
netcdf                                  with the other `netcdf_` modules
line_protocol, influx_csv, influx_text  with the help of `readers.tagged`
"""
