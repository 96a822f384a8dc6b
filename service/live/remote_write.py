"""Decodes the protobuf of Prometheus remote write 1.0.

    WriteRequest: 1 TimeSeries*
    TimeSeries:   1 Label*, 2 Sample*, 3 Exemplar*, 4 Histogram*
    Label:        1 name, 2 value
    Sample:       1 double value, 2 int64 milliseconds

A series' labels stay bytes, which are its key. They are only read when a key is new.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numba import njit

from streamcube.cube.errors import StreamCubeError
from streamcube.service.live.samples import Labelled, Samples

MOST_SAMPLES = 2_000_000
_FARTHEST_MILLISECOND = 2**50  # beyond any cube's times, yet it fits as microseconds
_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_FIRST, _SECOND, _THIRD, _FOURTH = (number << 3 for number in (1, 2, 3, 4))
_MALFORMED, _TOO_MANY = -1, -2


def decode(body: bytes) -> Samples:
    """`body` is a WriteRequest, no longer compressed."""
    room = min(len(body) // 2, MOST_SAMPLES)
    keys, key_stops = np.empty(len(body), np.uint8), np.zeros(room + 1, np.int64)
    columns = np.empty((3, room), np.int64)
    count, series, skipped = _scan(np.frombuffer(body, np.uint8), keys, key_stops, columns)
    if count == _MALFORMED:
        raise StreamCubeError(
            "The body is no remote write 1.0 request: its protobuf is cut short or malformed."
        )
    if count == _TOO_MANY:
        raise StreamCubeError(f"A request may hold {MOST_SAMPLES:,} samples. Send fewer at once.")
    owner, milliseconds, bits = columns[:, :count].copy()
    text = keys[: key_stops[series]].tobytes()
    return Samples(
        keys=[text[start:stop] for start, stop in pairwise(key_stops[: series + 1].tolist())],
        read_key=read_labels,
        series=owner,
        time=milliseconds.clip(-_FARTHEST_MILLISECOND, _FARTHEST_MILLISECOND) * 1000,
        value=bits.view(np.float64),
        skipped=skipped,
    )


def read_labels(key: bytes) -> Labelled:
    data = np.frombuffer(key, np.uint8)
    labels: dict[str, str] = {}
    for _, start, stop in _fields(data, 0, len(key)):
        texts = {tag: key[first:last] for tag, first, last in _fields(data, start, stop)}
        name = texts.get(_FIRST | _BYTES, b"").decode()
        if name in labels:
            raise ValueError(f"the label {name!r} is given twice")
        labels[name] = texts.get(_SECOND | _BYTES, b"").decode()
    return Labelled(labels.pop("__name__", ""), labels)


def _fields(data: np.ndarray, at: int, end: int) -> Iterator[tuple[int, int, int]]:
    while at < end:
        tag, start, at = _field(data, at, end)
        if at < 0:
            raise ValueError("a label is malformed")
        yield tag, start, at


@njit(nogil=True, cache=True)
def _varint(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """Its value and where it stops, which is negative if it does not stop by `end`."""
    value = 0
    for place in range(at, min(end, at + 10)):
        value |= (int(data[place]) & 127) << (7 * (place - at))
        if data[place] < 128:
            return value, place + 1
    return 0, _MALFORMED


@njit(nogil=True, cache=True)
def _field(data: np.ndarray, at: int, end: int) -> tuple[int, int, int]:
    """The tag, and the start and stop of the content. The stop is negative or at most `end`."""
    tag, start = _varint(data, at, end)
    if start < 0 or not _FIRST <= tag < 2**32:
        return 0, 0, _MALFORMED
    kind = tag & 7
    if kind == _VARINT:
        return tag, start, _varint(data, start, end)[1]
    length = 8 if kind == _FIXED64 else 4 if kind == _FIXED32 else -1
    if kind == _BYTES:
        length, start = _varint(data, start, end)
    if start < 0 or not 0 <= length <= end - start:
        return 0, 0, _MALFORMED
    return tag, start, start + length


@njit(nogil=True, cache=True)
def _sample(data: np.ndarray, at: int, end: int) -> tuple[int, int, bool]:
    """Its time, the bits of its value, and whether it is well formed."""
    time = bits = 0
    while at < end:
        tag, start, at = _field(data, at, end)
        if at < 0:
            return 0, 0, False
        if tag == _FIRST | _FIXED64:
            bits = 0
            for place in range(8):
                bits |= (int(data[start + place]) & 255) << (8 * place)
        elif tag == _SECOND | _VARINT:
            time = _varint(data, start, at)[0]
    return time, bits, True


@njit(nogil=True, cache=True)
def _scan(
    data: np.ndarray, keys: np.ndarray, key_stops: np.ndarray, columns: np.ndarray
) -> tuple[int, int, int]:
    """Fill in the series that have samples; count samples, those series, and what was skipped."""
    count = series = skipped = 0
    next_series = np.int64(0)  # not a literal, for which the callees would compile again
    while next_series < len(data):
        tag, at, next_series = _field(data, next_series, len(data))  # type: ignore[assignment,arg-type]
        if next_series < 0:
            return _MALFORMED, 0, 0
        if tag != _FIRST | _BYTES:
            continue
        end, written, count_before = int(next_series), key_stops[series], count
        while at < end:
            tag, start, stop = _field(data, at, end)
            if stop < 0:
                return _MALFORMED, 0, 0
            if tag == _FIRST | _BYTES:
                for place in range(at, stop):
                    keys[written] = data[place]
                    written += 1
            elif tag == _SECOND | _BYTES:
                time, bits, is_sound = _sample(data, start, stop)
                if not is_sound:
                    return _MALFORMED, 0, 0
                if count == columns.shape[1]:
                    return _TOO_MANY, 0, 0
                columns[0, count], columns[1, count], columns[2, count] = series, time, bits
                count += 1
            elif tag == _THIRD | _BYTES or tag == _FOURTH | _BYTES:
                skipped += 1
            at = stop
        if count > count_before:
            series += 1
            key_stops[series] = written
    return count, series, skipped
