"""Walks the protobuf of Prometheus remote write, without making an object for each sample.

    1.0 WriteRequest: 1 TimeSeries*, 3 MetricMetadata*
        TimeSeries:   1 Label*, 2 Sample*, 3 Exemplar*, 4 Histogram*
        Label:        1 name, 2 value
    2.0 Request:      4 symbol*, 5 TimeSeries*
        TimeSeries:   1 label symbols, 2 Sample*, 3 Histogram*, 4 Exemplar*, 5 Metadata
        Metadata:     1 type, 4 unit symbol
    Sample:           1 double value, 2 int64 milliseconds

Compiled code checks no bounds, so every length is checked here before it is used. The kernels
allocate nothing, so they can raise without leaking.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba.extending import is_jitted

from streamcube.cube.errors import StreamCubeError
from streamcube.reduction.compiling import entry, inlined
from streamcube.service.live.samples import MOST_KEY_BYTES, TooLarge

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_FIRST, _SECOND, _THIRD, _FOURTH, _FIFTH = (number << 3 for number in (1, 2, 3, 4, 5))
_END, _NOT_TEXT = 0xFF, 0xFE  # of a key's texts, as in samples.py; neither occurs in UTF-8
_NAME = tuple(b"__name__")


class _Malformed(Exception):
    """The protobuf is cut short, or is not of the expected version."""


class Scan(NamedTuple):
    keys: list[bytes]
    """Of the series that have samples or histograms."""
    samples: np.ndarray
    """Three rows: the place in `keys`, milliseconds, and the bits of the value."""
    histograms: list[tuple[int, bytes]]
    """The place in `keys`, and the message."""
    exemplars: int
    families: int
    """How many entries of metadata a request of 1.0 has."""
    described: set[tuple[str, int, str]]
    """The names, types and units of the series of 2.0."""


def scan(body: bytes, *, version: int, most: int) -> Scan:
    """`most` is how many samples and histograms it may hold."""
    try:
        # Symbols make the labels longer than the body, by how much is not known ahead.
        with suppress(TooLarge):
            return _scanned(body, version, most, key_bytes=len(body) * (8 if version == 2 else 1))
        return _scanned(body, version, most, key_bytes=MOST_KEY_BYTES)
    except _Malformed:
        raise StreamCubeError(
            f"The body is no remote write {version}.0 request: "
            "its protobuf is cut short or malformed."
        ) from None


def _scanned(body: bytes, version: int, most: int, key_bytes: int) -> Scan:
    data, room = np.frombuffer(body, np.uint8), min(len(body) // 2, most)
    symbols = np.empty((len(body) // 2 if version == 2 else 0, 2), np.int64)
    if version == 2:
        symbols = symbols[: _find_symbols(data, symbols)]
    keys = np.empty(min(key_bytes, MOST_KEY_BYTES), np.uint8)
    key_stops, rows = np.empty(room + 1, np.int64), np.empty((3, room), np.int64)
    described = np.empty((room if version == 2 else 0, 3), np.int64)
    found = _scan(data, version == 2, symbols, keys, key_stops, rows, described)
    count, histograms, series, exemplars, families = found
    buffers = [None, pa.py_buffer(key_stops), pa.py_buffer(keys)]
    texts = pa.Array.from_buffers(pa.large_binary(), series, buffers)
    places = rows[:, room - histograms :].T[::-1].tolist()

    def symbol(number: int) -> str:
        return body[symbols.item(number, 0) : symbols.item(number, 1)].decode(errors="replace")

    distinct = dict.fromkeys(zip(*described[:families].T.tolist(), strict=True))
    return Scan(
        keys=texts.to_numpy(zero_copy_only=False).tolist(),
        samples=rows[:, :count].copy(),
        histograms=[(owner, body[start:stop]) for owner, start, stop in places],
        exemplars=exemplars,
        families=families if version == 1 else 0,
        described={(symbol(name), kind, symbol(unit)) for name, kind, unit in distinct},
    )


def is_ready(version: int) -> bool:
    """Whether the kernels are loaded, which takes seconds if they must be compiled."""
    kernels = [_scan] if version == 1 else [_scan, _find_symbols]
    return all(kernel.signatures for kernel in kernels if is_jitted(kernel))


@inlined
def _varint(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """Its value and where it stops, which is at most `end`."""
    if at < end and data[np.uint64(at)] < 128:  # as nearly all tags and lengths are
        return int(data[np.uint64(at)]) & 127, at + 1
    value = 0
    for place in range(at, min(end, at + 10)):
        value |= (int(data[place]) & 127) << (7 * (place - at))
        if data[place] < 128:
            return value, place + 1
    raise _Malformed


@inlined
def _number(data: np.ndarray, start: int, stop: int) -> int:
    """A field that is left out is 0."""
    return _varint(data, start, stop)[0] if start < stop else 0


@inlined
def _field(data: np.ndarray, at: int, end: int) -> tuple[int, int, int]:
    """The tag, and the start and stop of the content. The stop is at most `end`."""
    tag, start = _varint(data, at, end)
    if not _FIRST <= tag < 2**32:
        raise _Malformed
    kind = tag & 7
    if kind == _VARINT:
        return tag, start, _varint(data, start, end)[1]
    length = 8 if kind == _FIXED64 else 4 if kind == _FIXED32 else -1
    if kind == _BYTES:
        length, start = _varint(data, start, end)
    if not 0 <= length <= end - start:
        raise _Malformed
    return tag, start, start + length


@inlined
def _pair(data: np.ndarray, at: int, end: int, one: int, other: int) -> tuple[int, int, int, int]:
    """The starts and stops of the fields with these two tags."""
    start_of_one = stop_of_one = start_of_other = stop_of_other = at
    while at < end:
        tag, start, at = _field(data, at, end)
        if tag == one:
            start_of_one, stop_of_one = start, at
        elif tag == other:
            start_of_other, stop_of_other = start, at
    return start_of_one, stop_of_one, start_of_other, stop_of_other


@inlined
def _add_text(data: np.ndarray, start: int, stop: int, keys: np.ndarray, written: int) -> int:
    if stop - start >= len(keys) - written:
        raise TooLarge
    for place in range(stop - start):
        keys[np.uint64(written + place)] = min(data[np.uint64(start + place)], _NOT_TEXT)
    keys[written + stop - start] = _END
    return written + stop - start + 1


@entry
def _find_symbols(data: np.ndarray, symbols: np.ndarray) -> int:
    count, at = 0, np.int64(0)  # not a literal, for which the callees would compile again
    while at < len(data):
        tag, start, at = _field(data, at, len(data))  # type: ignore[assignment,arg-type]
        if tag == _FIRST | _BYTES:  # a series of 1.0
            raise _Malformed
        if tag == _FOURTH | _BYTES:
            symbols[count, 0], symbols[count, 1] = start, at
            count += 1
    return count


@inlined
def _is_name(data: np.ndarray, start: int, stop: int) -> bool:
    same = stop - start == len(_NAME)
    for place in range(len(_NAME)):
        same = same and data[start + place] == _NAME[place]
    return same


@entry
def _scan(
    data: np.ndarray,
    has_symbols: bool,
    symbols: np.ndarray,
    keys: np.ndarray,
    key_stops: np.ndarray,
    rows: np.ndarray,
    described: np.ndarray,
) -> tuple[int, int, int, int, int]:
    """Counts samples, histograms, series, exemplars and metadata.

    Samples fill `rows` from the front, and histograms from the back.
    """
    count = histograms = series = exemplars = families = key_stops[0] = 0
    series_tag = (_FIFTH if has_symbols else _FIRST) | _BYTES
    histogram_tag = (_THIRD if has_symbols else _FOURTH) | _BYTES
    next_series = np.int64(0)
    while next_series < len(data):
        tag, at, next_series = _field(data, next_series, len(data))  # type: ignore[assignment,arg-type]
        if tag == _FIFTH | _BYTES and not has_symbols:
            raise _Malformed
        if tag != series_tag:
            families += tag == _THIRD | _BYTES and not has_symbols
            continue
        end, written, before = int(next_series), key_stops[series], count + histograms
        texts = kind = unit = 0
        name, is_next_the_name = -1, False
        while at < end:
            tag, start, at = _field(data, at, end)
            if has_symbols and (tag == _FIRST | _BYTES or tag == _FIRST | _VARINT):
                while start < at:
                    symbol, start = _varint(data, start, at)
                    if not 0 <= symbol < len(symbols):
                        raise _Malformed
                    first, last = symbols[symbol, 0], symbols[symbol, 1]
                    written = _add_text(data, first, last, keys, written)
                    name = symbol if is_next_the_name else name
                    is_next_the_name = texts % 2 == 0 and _is_name(data, first, last)
                    texts += 1
            elif tag == _FIRST | _BYTES:
                a, b, c, d = _pair(data, start, at, _FIRST | _BYTES, _SECOND | _BYTES)
                written = _add_text(data, c, d, keys, _add_text(data, a, b, keys, written))
            elif tag == _SECOND | _BYTES or tag == histogram_tag:
                if count + histograms == rows.shape[1]:
                    raise TooLarge
                if tag == histogram_tag:
                    histograms += 1
                    row = rows.shape[1] - histograms
                    rows[0, row], rows[1, row], rows[2, row] = series, start, at
                    continue
                a, b, c, d = _pair(data, start, at, _FIRST | _FIXED64, _SECOND | _VARINT)
                bits = 0
                for place in range(a, b):
                    bits |= (int(data[place]) & 255) << (8 * (place - a))
                rows[0, count], rows[1, count], rows[2, count] = series, _number(data, c, d), bits
                count += 1
            elif tag == _THIRD | _BYTES or tag == _FOURTH | _BYTES:
                exemplars += 1
            elif has_symbols and tag == _FIFTH | _BYTES:
                a, b, c, d = _pair(data, start, at, _FIRST | _VARINT, _FOURTH | _VARINT)
                kind, unit = _number(data, a, b), _number(data, c, d)
        if texts % 2 or (unit != 0 and not 0 < unit < len(symbols)):
            raise _Malformed
        if name >= 0 and (kind or unit) and families < len(described):
            described[families, 0], described[families, 1] = name, kind
            described[families, 2] = unit
            families += 1
        if count + histograms > before:
            series += 1
            key_stops[series] = written
    return count, histograms, series, exemplars, families
