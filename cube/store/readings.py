"""Readings of one measure, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from streamcube.cube.timeline.spans import Span

_TIME = pa.timestamp("us", "UTC")
_COLUMNS = pa.schema(
    pa.field(name, kind, nullable=False)
    for name, kind in (("series", pa.int32()), ("time", _TIME), ("value", pa.float64()))
)
_NANOS = pa.field("nanos", pa.int16(), nullable=False)
_LEAST_POOLED = 1 << 16


def blank(length: int, kind: DTypeLike) -> np.ndarray:
    """`np.empty` for the columns of a chunk. Arrow's pool keeps the pages of the last ones, which
    `malloc` gives back to the system: to get them anew takes a sixth of an ingest's time."""
    if length < _LEAST_POOLED:
        return np.empty(length, kind)
    return np.frombuffer(pa.allocate_buffer(int(length) * np.dtype(kind).itemsize), kind)


@dataclass(frozen=True)
class Readings:
    series: np.ndarray
    time: np.ndarray
    value: np.ndarray
    nanos: np.ndarray | None = None
    """What `time` leaves out. It only tells readings within one microsecond apart."""

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: np.ndarray | slice) -> "Readings":
        nanos = None if self.nanos is None else self.nanos[rows]
        return Readings(self.series[rows], self.time[rows], self.value[rows], nanos)

    @classmethod
    def concat(cls, parts: Sequence["Readings"]) -> "Readings":
        if len(parts) == 1:
            return parts[0]
        if not parts:
            return cls(np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0))
        nanos = None
        if any(part.nanos is not None for part in parts):
            nanos = np.concatenate(
                [np.zeros(len(p), np.int16) if p.nanos is None else p.nanos for p in parts]
            )
        series, time, value = (
            np.concatenate(
                own, out=blank(sum(map(len, own)), np.result_type(*{c.dtype for c in own}))
            )
            for own in zip(*((part.series, part.time, part.value) for part in parts), strict=True)
        )
        return cls(series, time, value, nanos)

    @classmethod
    def from_arrow(cls, table: pa.Table | pa.RecordBatch) -> "Readings":
        nanos = table["nanos"].to_numpy() if "nanos" in table.column_names else None
        time = table["time"].to_numpy().view(np.int64)
        return cls(table["series"].to_numpy(), time, table["value"].to_numpy(), nanos)

    def to_arrow(self) -> pa.Table:
        time = pa.array(self.time, _TIME)
        if self.nanos is None:
            return pa.Table.from_arrays([self.series, time, self.value], schema=_COLUMNS)
        columns = [self.series, time, self.value, self.nanos]
        return pa.Table.from_arrays(columns, schema=_COLUMNS.append(_NANOS))

    @property
    def span(self) -> Span:
        return Span(int(self.time.min()), int(self.time.max()) + 1)

    def keeping(self, keep: np.ndarray) -> "Readings":
        return self if keep.all() else self[keep]

    def within(self, span: Span) -> "Readings":
        return self.keeping(span.holds(self.time))

    def storage_order(self) -> np.ndarray:
        """The stable order by series and time. It is quick on runs that are sorted already."""
        if self.nanos is not None:
            return np.lexsort((self.nanos, self.time, self.series))
        start, stop = self.span
        if (int(self.series.max()) + 1) * (stop - start) >= 2**63:
            return np.lexsort((self.time, self.series))
        return np.argsort(self.series * np.int64(stop - start) + (self.time - start), kind="stable")

    def is_in_order(self) -> bool:
        """Whether they ascend by series and time, with no two in one microsecond."""
        (series, earlier), time = (self.series[1:], self.series[:-1]), self.time
        return bool(((series > earlier) | ((series == earlier) & (time[1:] > time[:-1]))).all())

    def repeats_previous(self) -> np.ndarray:
        """For each sorted reading but the first, whether it is the one before, sent again."""
        same = (self.series[1:] == self.series[:-1]) & (self.time[1:] == self.time[:-1])
        return same if self.nanos is None else same & (self.nanos[1:] == self.nanos[:-1])

    def last_of_each(self) -> "Readings":
        """In storage order. Of those with one series and time, the last stays."""
        if self.is_in_order():
            return self
        ordered = self[self.storage_order()]
        return ordered.keeping(np.append(~ordered.repeats_previous(), True))
