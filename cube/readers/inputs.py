"""Tells what kind of thing was passed, and opens it as sources."""

import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.readers import arrow_tables, delimited, pandas_frames, xarray_objects
from streamcube.cube.readers.batch import Tally
from streamcube.cube.readers.options import Options
from streamcube.cube.readers.paths import expand
from streamcube.cube.readers.source import Source

# A format is told by its first bytes, whatever the file's name. The rest is delimited text.
_READERS = {b"PAR1": arrow_tables.parquet_source}
_UNSUPPORTED = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"CDF\x01": "a NetCDF file",
    b"CDF\x02": "a NetCDF file",
    b"\x89HDF": "an HDF5 or NetCDF file",
    b"ARROW1": "an Arrow file",
    b"BZh9": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
}


def sources_of(
    data: Any, options: Options, label_names: Collection[str], tally: Tally
) -> Iterator[tuple[Source, float]]:
    """Each table in `data`, with its share of the whole. Files are opened one at a time."""
    if _is_paths(data):
        files = expand([data] if isinstance(data, str | os.PathLike) else list(data))
        sizes = [max(1, path.stat().st_size) for path, _ in files]
        total = sum(sizes)
        for (path, labels), size in zip(files, sizes, strict=True):
            yield replace(_file_source(path, options), path=path, path_labels=labels), size / total
        return
    if options.header:
        raise StreamCubeError("header= is for text files. Rename the data's columns instead.")
    if _library(data) == "xarray":
        sources = xarray_objects.sources(data, options, label_names, tally)
    else:
        sources = [_frame_source(data)]
    for source in sources:
        yield source, 1 / len(sources)


def _is_paths(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return all(isinstance(each, str | os.PathLike) for each in data)
    return isinstance(data, str | os.PathLike)


def _library(data: Any) -> str:
    """Asking the type where it is from spares importing every library that it might be from."""
    packages = {kind.__module__.partition(".")[0] for kind in type(data).__mro__}
    return next(iter(packages & {"polars", "dask", "xarray"}), "")


def _frame_source(data: Any) -> Source:
    if isinstance(data, pd.DataFrame | pd.Series):
        return pandas_frames.pandas_source(data)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return arrow_tables.table_source(data)
    if _library(data) == "polars" and hasattr(data, "collect_schema"):
        return arrow_tables.polars_source(data)
    if _library(data) == "dask" and hasattr(data, "get_partition"):
        return pandas_frames.dask_source(data)
    if hasattr(data, "__arrow_c_stream__") and _library(data) != "polars":
        return arrow_tables.stream_source(data)
    raise StreamCubeError(
        f"Cannot read a table from this {type(data).__name__}. Pass a pandas, Polars, Arrow or "
        "Dask table, an xarray object, a path, a glob or a list of paths."
    )


def _file_source(path: Path, options: Options) -> Source:
    try:
        with path.open("rb") as file:
            opening = file.read(8)
    except OSError as error:
        raise StreamCubeError(f"Cannot read {path}: {error.strerror}.") from error
    for magic, reader in _READERS.items():
        if opening.startswith(magic):
            return reader(path, options)
    for magic, description in _UNSUPPORTED.items():
        if opening.startswith(magic):
            raise StreamCubeError(
                f"{path} is {description}. Save it as CSV (plain or gzip) or Parquet, "
                "or load it with pandas or xarray and pass the result."
            )
    return delimited.csv_source(path, options)
