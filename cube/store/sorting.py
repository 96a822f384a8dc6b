"""Stable counting sorts of readings: by time as they are staged, and by series to be stored."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from streamcube.cube.store import chunks
from streamcube.cube.store.readings import Readings, blank
from streamcube.reduction.arrays import read_only
from streamcube.reduction.compiling import entry

_TILE_ROWS = 1 << 16
_LEAST_ROWS_PER_KEY = 8
_SAMPLE = 1024


def by_time(parts: list[Readings]) -> Readings:
    readings = Readings.concat(parts)
    if not (readings.time[1:] < readings.time[:-1]).any():
        return readings
    if _suits_counting(parts):
        first, stop = readings.span
        offsets = readings.time - first
        step = max(1, int(np.gcd.reduce(np.append(offsets[:_SAMPLE], offsets[:: _SAMPLE - 1]))))
        codes, is_dense = (
            offsets // step,
            (stop - first) // step * _LEAST_ROWS_PER_KEY < len(offsets),
        )
        if is_dense and (codes * step == offsets).all():  # a few evenly spaced times
            times = np.arange(first, stop, step)
            time, series, value = _dealt([(codes, readings.series, readings.value)], times)
            return Readings(series.astype(np.int32), time, value)
    return readings[np.argsort(readings.time, kind="stable")]


def in_storage_order(parts: list[Readings], ids: np.ndarray) -> Readings:
    """Put staged readings, which are in order of time, in order of series and time.

    Their series are replaced by `ids`. Those of the same series and time keep their order.
    """
    if _suits_counting(parts):
        readings = Readings(*_dealt([(part.series, part.time, part.value) for part in parts], ids))
    else:
        readings = Readings.concat(parts)
        readings = replace(readings, series=ids[readings.series])
    return readings if readings.is_in_order() else readings[readings.storage_order()]


def _suits_counting(parts: list[Readings]) -> bool:
    is_small = sum(map(len, parts)) < chunks.CHUNK_ROWS // 8  # not worth compiling for
    return not is_small and all(part.nanos is None for part in parts)


def _dealt(
    parts: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]], keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows of (place in `keys`, whole number, value) in order of their keys, which come first."""
    given = [(read_only(k, np.int32), read_only(n, np.int64), read_only(v)) for k, n, v in parts]
    sent = np.sum([np.bincount(codes, minlength=len(keys)) for codes, _, _ in given], axis=0)
    used, rank_of = np.flatnonzero(sent), np.zeros(len(keys), np.uint32)
    distinct, rank_of[used] = np.unique(keys[used], return_inverse=True)
    counts = np.bincount(rank_of[used], sent[used]).astype(np.int64)
    places, ends = (np.cumsum(counts) - counts).astype(np.uint64), np.empty(len(counts), np.uint64)
    order = np.empty(max(_TILE_ROWS, _LEAST_ROWS_PER_KEY * len(counts)), np.uint32)
    numbers, values = blank(counts.sum(), np.int64), blank(counts.sum(), float)
    for columns in given:
        _deal(*columns, rank_of, places, ends, order, numbers, values)
    return np.repeat(distinct, counts), numbers, values


@entry
def _deal(
    codes: np.ndarray,
    numbers: np.ndarray,
    values: np.ndarray,
    rank_of: np.ndarray,
    places: np.ndarray,
    ends: np.ndarray,
    order: np.ndarray,
    sorted_numbers: np.ndarray,
    sorted_values: np.ndarray,
) -> None:
    """A tile at a time. Row by row it takes four times as long: series of whole blocks lie a
    power of two apart, so that their places all compete for the same lines of the cache."""
    one = np.uint64(1)  # Unsigned, to spare tests for negative indices.
    for first in range(0, len(codes), len(order)):
        tile = codes[first : first + len(order)]
        own_numbers, own_values = numbers[first:], values[first:]
        for rank in range(len(ends)):
            ends[rank] = 0
        for code in tile:
            ends[rank_of[np.uint32(code)]] += one
        start = np.uint64(0)
        for rank in range(len(ends)):
            ends[rank], start = start, start + ends[rank]
        for row in range(len(tile)):
            own = rank_of[np.uint32(tile[row])]
            order[ends[own]] = row
            ends[own] += one
        start = np.uint64(0)
        for rank in range(len(ends)):
            place = places[rank]
            for at in order[start : ends[rank]]:
                sorted_numbers[place], sorted_values[place] = own_numbers[at], own_values[at]
                place += one
            places[rank], start = place, ends[rank]
