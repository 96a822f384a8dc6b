"""What a request carries, whatever its protocol, and what became of it."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from streamcube.cube.kinds import Declaration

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
    read_key: Callable[[Any], Labelled]
    """Raises ValueError for a malformed key."""
    series: np.ndarray
    """Each sample's place in `keys`."""
    time: np.ndarray
    """int64: microseconds since 1970 UTC."""
    value: np.ndarray
    """float64. NaN is a gap."""
    nanos: np.ndarray | None = None
    declared: Mapping[str, Declaration] = field(default_factory=dict)
    """What the sender's metadata says, by metric."""
    whole: bool = False
    """Store nothing if anything is rejected."""
    malformed: Counter[Reason] = field(default_factory=Counter)
    """Samples or lines that the decoder left out."""
    skipped: int = 0
    """Values of kinds that a cube does not hold: text, exemplars and unsound histograms."""

    def __len__(self) -> int:
        return len(self.time)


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
