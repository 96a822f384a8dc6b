"""What readers hand to the store, and the account of what they left out."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class Batch:
    """Readings of one measure, in the order in which they were sent."""

    measure: str
    labels: pa.Table
    """Text columns: every level (never null or empty), and those attributes that were given.

    Batches cut from the same rows share one object, so that it is looked up once.
    """
    series: np.ndarray
    """int32: each reading's row in `labels`."""
    time: np.ndarray
    """int64: microseconds since 1970 UTC, rounded down."""
    value: np.ndarray
    """float64, all finite."""
    nanos: np.ndarray | None = None
    """int16: the nanoseconds that `time` leaves out, or None where there are none."""


@dataclass
class Tally:
    """Readings that were rejected, and what the readers assumed or passed over."""

    reasons: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def reject(self, reason: str, readings: int) -> None:
        if readings:
            self.reasons[reason] += int(readings)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
