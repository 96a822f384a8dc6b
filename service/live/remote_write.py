"""Turns a request of Prometheus remote write, 1.0 or 2.0, into samples."""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.kinds import Declaration
from streamcube.cube.limits import MOST_MEASURES
from streamcube.service.live import families, histograms
from streamcube.service.live.histograms import Buckets, Inexact, Side
from streamcube.service.live.messages import parsed
from streamcube.service.live.remote_write_scanner import Scan, is_ready, scan
from streamcube.service.live.samples import (
    MOST_SAMPLES,
    Gathering,
    Receipt,
    Samples,
    TooLarge,
    read_labels,
)

_STALE_MARKER = 0x7FF0000000000002
_FARTHEST_MILLISECOND = 2**50  # beyond any cube's times, yet it fits as microseconds
_CUSTOM_BUCKETS, _SCHEMAS = -53, range(-9, 53)
_IS_GAUGE = 3
_MOST_QUICK_BYTES = 1 << 19
_MOST_HISTOGRAMS = MOST_SAMPLES // 3  # each becomes a count, a sum and a bucket at the least
_MOST_FAMILIES = 10 * MOST_MEASURES


@dataclass(frozen=True, kw_only=True)
class Written(Samples):
    """The plain samples come first, then those of native histograms. Only these have a `point`."""

    plain: int
    histograms: int = 0
    """Those that were converted, and those that only say that their series has ended."""

    def counts(self, receipt: Receipt) -> tuple[int, int]:
        """The samples and histograms that were taken, as the sender counts them."""
        places = receipt.places_left_out
        late = places[places >= self.plain] - self.plain
        lost = len(np.unique(self.point[late]))
        return self.plain - len(places) + len(late), self.histograms - lost


def decode(
    body: bytes, *, version: int = 1, measures: Callable[[], Container[str]] = tuple
) -> Written:
    """`body` is no longer compressed. The cube's `measures` help to read the metadata of 1.0."""
    return _samples(body, scan(body, version=version, most=MOST_SAMPLES), measures)


def decode_if_quick(body: bytes, *, version: int) -> Written | None:
    """A usual request takes less time to decode than to hand to another thread."""
    if len(body) > _MOST_QUICK_BYTES or not is_ready(version):
        return None
    found = scan(body, version=version, most=MOST_SAMPLES)
    return None if found.histograms or found.families else _samples(body, found, tuple)


def _samples(body: bytes, found: Scan, measures: Callable[[], Container[str]]) -> Written:
    series, milliseconds, bits = found.samples
    declared = _of_families(body, found.families, measures()) if found.families else {}
    for name, type_, unit in found.described:
        declared[name] = families.of_series(name, type_, unit)
    samples = Written(
        keys=found.keys,
        series=series,
        time=_micros(milliseconds),
        value=bits.view(np.float64),
        declared=declared,
        skipped=found.exemplars,
        plain=len(series),
    )
    return _with_histograms(samples, found) if found.histograms else samples


def _micros(milliseconds: np.ndarray) -> np.ndarray:
    return milliseconds.clip(-_FARTHEST_MILLISECOND, _FARTHEST_MILLISECOND) * 1000


def _of_families(body: bytes, count: int, measures: Container[str]) -> dict[str, Declaration]:
    if count > _MOST_FAMILIES:
        raise StreamCubeError(f"A request may describe {_MOST_FAMILIES:,} metrics.")
    try:
        entries = parsed("WriteRequest", body).metadata
    except ValueError:
        raise StreamCubeError("The request's metadata is cut short or malformed.") from None
    named = ((each.family, families.TYPES.get(each.type, ""), each.unit) for each in entries)
    return families.of_families(named, measures)


def _with_histograms(samples: Written, found: Scan) -> Written:
    if len(found.histograms) > _MOST_HISTOGRAMS:
        raise TooLarge
    gathered, declared = Gathering(taken=len(samples)), dict(samples.declared)
    units = {name: unit for name, _, unit in found.described}
    names: dict[int, str] = {}
    kinds: dict[str, str] = {}
    inexact = 0
    for owner, data in found.histograms:
        try:
            if owner not in names:
                names[owner] = read_labels(found.keys[owner]).name
            name, message = names[owner], parsed("Histogram", data)
            if np.float64(message.sum).view(np.int64) == _STALE_MARKER:
                continue
            count = float(message.count_int or message.count_float)
            buckets = _buckets(name, message, count)
        except ValueError:
            inexact += 1
            continue
        gathered.add_spread(found.keys[owner], message.timestamp, count, message.sum, buckets)
        kinds[name] = "gauge" if message.reset_hint == _IS_GAUGE else "counter"
    for name, kind in kinds.items():
        declared.pop(name, None)
        declared |= families.of_metric(name, "histogram", units.get(name, ""), kind)
    series, milliseconds, value, point = gathered.columns()
    # The key of a series that had only histograms names no measure.
    used, plain = np.unique(samples.series, return_inverse=True)
    return replace(
        samples,
        keys=[found.keys[place] for place in used.tolist()] + gathered.keys,
        series=np.append(plain, series + len(used)),
        time=np.append(samples.time, _micros(milliseconds)),
        value=np.append(samples.value, value),
        declared=declared,
        skipped=samples.skipped + inexact,
        histograms=len(found.histograms) - inexact,
        point=point,
        inexact=inexact,
    )


def _buckets(name: str, message: Any, count: float) -> Buckets:
    negative = _side(message.negative_spans, message.negative_deltas, message.negative_counts)
    positive = _side(message.positive_spans, message.positive_deltas, message.positive_counts)
    zero = message.zero_threshold, float(message.zero_count_int or message.zero_count_float)
    if message.schema in _SCHEMAS:
        return histograms.exponential(name, message.schema, negative, zero, positive, count)
    counts = np.zeros(len(message.custom_values) + 1)
    has_bound = (positive.indexes >= 0) & (positive.indexes < len(counts))
    if message.schema != _CUSTOM_BUCKETS or len(negative.indexes) or zero[1] or not has_bound.all():
        raise Inexact
    counts[positive.indexes] = positive.counts
    return histograms.explicit(message.custom_values, counts, count)


def _side(spans: Any, deltas: Any, counts: Any) -> Side:
    """A span gives the gap before it and its length. Whole counts come as differences."""
    if not (spans or deltas or counts):
        return histograms.EMPTY
    values = np.cumsum(list(deltas)).astype(float) if deltas else np.array(list(counts), float)
    gaps, lengths = np.array([(s.offset, s.length) for s in spans], np.int64).reshape(-1, 2).T
    if lengths.sum() != len(values) or (gaps[1:] < 0).any():
        raise Inexact
    return Side(np.arange(len(values)) + np.repeat(np.cumsum(gaps), lengths), values)
