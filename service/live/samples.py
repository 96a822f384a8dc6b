"""What a request carries, whatever its protocol, and what became of it."""

from array import array
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.kinds import Declaration
from streamcube.service.live.histograms import Buckets

MOST_SAMPLES = 2_000_000
MOST_KEY_BYTES = 256 << 20
"""Of all the labels of a request, once symbols, resources and buckets are written out."""
_END = b"\xff"
"""It follows each name and each value in a key. UTF-8 never uses it."""

Part = tuple[bytes, str, str, str]
"""A series of a histogram or summary: its key, a suffix, and the name and text of a label."""


class Labelled(NamedTuple):
    """A sender's series, by its own names."""

    name: str
    """The metric, or the field of a line."""
    labels: dict[str, str]
    measurement: str | None = None


def key_of(name: str, labels: Mapping[str, str]) -> bytes:
    """A series as bytes, which are quick to hash and only read when they are new."""
    texts = chain(("__name__", name), *labels.items(), ("",))
    return _END.join(map(str.encode, texts))


def read_labels(key: bytes | Part) -> Labelled:
    if isinstance(key, tuple):
        whole, suffix, label, text = key
        name, labels, _ = read_labels(whole)
        if label in labels and label:
            raise ValueError(f"the label {label!r} is given twice")
        return Labelled(name and name + suffix, labels | {label: text} if label else labels)
    texts = list(map(bytes.decode, key.split(_END)))
    labels = dict(zip(texts[:-1:2], texts[1::2], strict=True))
    if 2 * len(labels) < len(texts) - 1:
        raise ValueError("a label is given twice")
    return Labelled(labels.pop("__name__", ""), labels)


class Reason(NamedTuple):
    """Why samples were not stored."""

    text: str
    routine: bool = False
    """Healthy senders cause it, so it does not make their request an error."""


@dataclass(frozen=True)
class Samples:
    keys: Sequence[Hashable]
    """One for each of the sender's series. Equal keys stand for equal names and labels."""
    series: np.ndarray
    """Each sample's place in `keys`."""
    time: np.ndarray
    """int64: microseconds since 1970 UTC."""
    value: np.ndarray
    """float64. NaN is a gap."""
    nanos: np.ndarray | None = None
    read_key: Callable[[Any], Labelled] = read_labels
    """Raises ValueError for a malformed key."""
    declared: Mapping[str, Declaration] = field(default_factory=dict)
    """What the sender's metadata says, by metric."""
    whole: bool = False
    """Store nothing if anything is rejected."""
    malformed: Counter[Reason] = field(default_factory=Counter)
    """Samples or lines that the decoder left out."""
    skipped: int = 0
    """Values of kinds that a cube does not hold: text, exemplars and unsound histograms."""
    inexact: int = 0
    """The histograms among those."""
    point: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """The number of each sample's line, data point or histogram, which senders count as one."""

    def __len__(self) -> int:
        return len(self.time)


class TooLarge(StreamCubeError):
    def __init__(self) -> None:
        super().__init__(
            f"A request may hold {MOST_SAMPLES:,} samples, counting each bucket of a histogram, "
            f"and {MOST_KEY_BYTES >> 20} MB of labels. Send fewer at once."
        )


class Gathering:
    """Collects the samples that numbers, histograms and summaries become, up to the limits."""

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


@dataclass(frozen=True)
class Receipt:
    accepted: int
    rejected: Counter[Reason]
    left_out: Mapping[Reason, np.ndarray] = field(default_factory=dict)
    """The places of the samples that were rejected, since senders count in lines or points."""

    @property
    def places_left_out(self) -> np.ndarray:
        return np.concatenate([np.empty(0, np.int64), *self.left_out.values()])

    @property
    def complaint(self) -> str | None:
        """What the sender should be told, if anything."""
        faults = [
            f"{count:,} rejected: {reason.text}"
            for reason, count in self.rejected.most_common()
            if not reason.routine
        ]
        if not faults:
            return None
        return f"partial write: {self.accepted:,} stored; {'; '.join(faults[:5])}"
