"""What a request carries, whatever its protocol, and what became of it."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from streamcube.cube.kinds import Declaration


class Labelled(NamedTuple):
    """A sender's series, by its own names."""

    name: str
    """The metric, or the field of a line."""
    labels: dict[str, str]
    measurement: str | None = None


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
        told = [
            f"{count:,} rejected: {reason.text}"
            for reason, count in self.rejected.most_common()
            if not reason.routine
        ]
        if not told:
            return None
        return f"partial write: {self.accepted:,} stored; {'; '.join(told[:5])}"
