"""Puts staged readings, which are in order of time, in order of series and time."""

from dataclasses import replace

import numpy as np

from streamcube.cube.store import chunks
from streamcube.cube.store.readings import Readings
from streamcube.reduction.arrays import read_only
from streamcube.reduction.compiling import entry


def in_storage_order(parts: list[Readings], ids: np.ndarray) -> Readings:
    """With their series replaced by `ids`. Those of the same series and time keep their order."""
    is_small = sum(map(len, parts)) < chunks.CHUNK_ROWS // 8  # not worth compiling for
    if is_small or any(part.nanos is not None for part in parts):
        readings = Readings.concat(parts)
        readings = replace(readings, series=ids[readings.series])
    else:
        readings = _by_series(parts, ids)
    series, time = readings.series, readings.time
    ascends = (series[1:] > series[:-1]) | ((series[1:] == series[:-1]) & (time[1:] > time[:-1]))
    return readings if ascends.all() else readings[readings.storage_order()]


def _by_series(parts: list[Readings], ids: np.ndarray) -> Readings:
    """A counting sort."""
    staged = sum(np.bincount(part.series, minlength=len(ids)) for part in parts)
    used = np.flatnonzero(staged)
    distinct, rank = np.unique(ids[used], return_inverse=True)
    counts = np.bincount(rank, np.asarray(staged)[used]).astype(np.int64)
    rank_of = np.zeros(len(ids), np.int64)
    rank_of[used] = rank
    places = np.cumsum(counts) - counts
    time, value = np.empty(counts.sum(), np.int64), np.empty(counts.sum())
    for part in parts:
        given = read_only(part.series, np.int32), read_only(part.time), read_only(part.value)
        _deal(*given, rank_of, places, time, value)
    return Readings(np.repeat(distinct, counts), time, value)


@entry
def _deal(
    series: np.ndarray,
    time: np.ndarray,
    value: np.ndarray,
    rank_of: np.ndarray,
    places: np.ndarray,
    sorted_time: np.ndarray,
    sorted_value: np.ndarray,
) -> None:
    for row in range(len(series)):
        rank = rank_of[series[row]]
        place = places[rank]
        places[rank] = place + 1
        sorted_time[place], sorted_value[place] = time[row], value[row]
