"""A chunk as its values and its runs: readings of one series at evenly spaced times.

Most chunks have few runs. Those are remembered, so that a later scan decodes only the values.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
from numba import njit

from streamcube.cube.store.files import DataFile
from streamcube.cube.store.memo import DECODED, identity
from streamcube.cube.timeline.spans import Span
from streamcube.reduction.arrays import read_only

_LEAST_MEAN_RUN = 32  # Shorter runs would crowd out what is dearer to decode.


class Runs(NamedTuple):
    table: np.ndarray
    """(runs, 4) int64: the series, the first time, the step in time, and the number of values."""
    values: np.ndarray


def read_runs(folder: Path, file: DataFile, span: Span, wanted: np.ndarray | None) -> Runs:
    """The row groups that may have readings in `span`, of series for which `wanted` is true."""
    known = identity(folder, file)
    with pq.ParquetFile(folder / file.path, memory_map=True) as parquet:
        ranges = DECODED.value(("ranges", known), lambda: _ranges(parquet), _size)
        groups = [
            group
            for group, (low, high, first, last) in enumerate(ranges.tolist())
            if first < span.stop and last >= span.start
            if wanted is None or wanted[low : high + 1].any()
        ]

        def column(name: str) -> np.ndarray:
            found = parquet.read_row_groups(groups, [name], use_threads=False).column(0)
            return read_only(found.to_numpy())

        key = ("runs", known, *groups)
        if (table := DECODED.get(key)) is None:
            table = runs_of(column("series"), column("time").view(np.int64))
            if len(table) * _LEAST_MEAN_RUN <= table[:, 3].sum():
                table = read_only(table.copy())
                DECODED.put(key, table, table.nbytes)
        return Runs(table, column("value"))


def runs_of(series: np.ndarray, time: np.ndarray) -> np.ndarray:
    table = np.empty((len(time), 4), np.int64)
    count = _find_runs(read_only(series, np.int32), read_only(time, np.int64), table)
    return read_only(table[:count])


def _ranges(parquet: pq.ParquetFile) -> np.ndarray:
    """Each row group's least and greatest series and time."""
    groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
    statistics = (group.column(place).statistics for group in groups for place in (0, 1))
    return np.array([(each.min_raw, each.max_raw) for each in statistics]).reshape(-1, 4)


def _size(array: np.ndarray) -> int:
    return array.nbytes


@njit(nogil=True, cache=True)
def _find_runs(series: np.ndarray, time: np.ndarray, table: np.ndarray) -> int:
    one, rows = np.uint64(1), np.uint64(len(time))  # Unsigned, to spare tests for negative indices.
    count, row = 0, np.uint64(0)
    while row < rows:
        first, own, step = row, series[row], 0
        row += one
        if row < rows and series[row] == own:
            step = time[row] - time[first]
            while row < rows and series[row] == own and time[row] - time[row - one] == step:
                row += one
        table[count, 0], table[count, 1], table[count, 2] = own, time[first], step
        table[count, 3] = row - first
        count += 1
    return count
