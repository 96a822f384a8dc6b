"""Collects the samples that a request's data points become, within the limits of a request."""

from array import array
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from streamcube.cube.errors import StreamCubeError
from streamcube.service.live.histograms import Buckets

MOST_SAMPLES = 2_000_000
MOST_KEY_BYTES = 256 << 20
"""Of all the labels of a request, once symbols, resources and buckets are written out."""


class TooLarge(StreamCubeError):
    def __init__(self) -> None:
        super().__init__(
            f"A request may hold {MOST_SAMPLES:,} samples, counting each bucket of a histogram, "
            f"and {MOST_KEY_BYTES >> 20} MB of labels. Send fewer at once."
        )


class Gathering:
    """A *point* is what the sender counts as one: a number, a histogram or a summary."""

    def __init__(self, *, taken: int = 0) -> None:
        """So many samples are `taken` elsewhere in the request."""
        self.keys: list[Hashable] = []
        self._room, self._key_bytes = MOST_SAMPLES - taken, 0
        self._first_of: dict[Hashable, int] = {}
        self._values = array("d")
        self._points: list[tuple[int, int, int]] = []

    def count_labels(self, size: int) -> None:
        """For each key that is made. The further series of a histogram are counted here."""
        self._key_bytes += size
        if self._key_bytes > MOST_KEY_BYTES:
            raise TooLarge

    def add_number(self, key: bytes, time: int, value: float) -> None:
        if (first := self._first_of.get(key)) is None:
            first = self._first_of[key] = self._add_keys([key], len(key))
        self._add(first, time, (value,))

    def add_spread(
        self, key: bytes, time: int, count: float, total: float, parts: Buckets, label: str = "le"
    ) -> None:
        """A histogram; or a summary, if the label is `quantile`."""
        if (first := self._first_of.get((key, label, parts.bounds))) is None:
            suffix = "_bucket" if label == "le" else ""
            keys = [(key, "_count", "", ""), (key, "_sum", "", "")]
            keys += [(key, suffix, label, bound) for bound in parts.bounds]
            first = self._first_of[key, label, parts.bounds] = self._add_keys(keys, len(key))
        self._add(first, time, (count, total, *parts.values))

    def columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """For each sample: its place in `keys`, its time, its value, and its point's number."""
        first, time, size = np.array(self._points, np.int64).reshape(-1, 3).T
        point = np.repeat(np.arange(len(size)), size)
        series = np.arange(len(point)) + (first - (np.cumsum(size) - size))[point]
        return series, time[point], np.array(self._values), point

    def _add_keys(self, keys: Sequence[Hashable], size: int) -> int:
        self.count_labels((len(keys) - 1) * size)
        self.keys += keys
        return len(self.keys) - len(keys)

    def _add(self, first: int, time: int, values: Iterable[float]) -> None:
        before = len(self._values)
        self._values.extend(values)
        if len(self._values) > self._room:
            raise TooLarge
        self._points.append((first, time, len(self._values) - before))
