"""Turns a user's data into batches of readings or events.

`readings` and `events` are the ways in. Every input is first brought to one shape, a `source`:
a table that is read a piece at a time. `inputs` picks the folder that does so.

    frames/     pandas, Polars, Arrow, Dask and xarray objects
    files/      finds and unpacks files, and hands each to the reader of its format, in one of:
    text/       CSV and other delimited text
    formats/    Parquet and Arrow, workbooks, JSON, NetCDF
    tagged/     the exports of InfluxDB and Prometheus

From there on, all tables are treated alike. Tagged series need only `labels`.

    layout      which columns hold readings, and of which measures
    times/      which columns hold the time, and what it is in UTC
    rows        each piece with its times, and its rows sorted into `groups`
    labels      each group's labels, completed from paths, constants and tables
    values      the cells as numbers
    cutting     all these put together, as a `batch` for each measure
    distinguishing  the passed-over columns that would tell repeated rows apart
    accounts    what was rejected and why, for the `report`

`options`, `names` and `cells` serve every stage.
"""
