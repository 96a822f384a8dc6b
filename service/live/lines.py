"""Turns InfluxDB's line protocol into samples."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamcube.readers.tagged import line_protocol
from streamcube.service.live.samples import Labelled, Reason, Receipt, Samples

_WRONG_PRECISION = Reason(
    "the timestamp falls in 1970, so it is probably in a coarser unit. Set precision="
)
_SECONDS_TO_2000 = 946_684_800
_SECONDS_TO_2100 = 4_102_444_800
_MOST_FAULTS = 1000
_LONGEST_QUOTE = 200


@dataclass(frozen=True, kw_only=True)
class Lines(Samples):
    body: bytes
    """Only if it is to be quoted, since it waits in memory with its samples."""
    bad: list[line_protocol.BadLine]

    def faults(self, receipt: Receipt) -> list[tuple[int, str, str]]:
        """The first lines that were rejected in whole or part: number, beginning, and why."""
        found = dict(self.bad[:_MOST_FAULTS])
        for reason, places in receipt.left_out.items():
            found |= dict.fromkeys(
                np.unique(self.point[places])[:_MOST_FAULTS].tolist(), reason.text
            )
        first = sorted(found)[:_MOST_FAULTS]
        texts = self.body.split(b"\n", max(first, default=0))
        return [
            (n, texts[n - 1][:_LONGEST_QUOTE].decode(errors="replace"), found[n]) for n in first
        ]


def decode(
    body: bytes,
    precision: str | None,
    *,
    whole: bool = False,
    quoted: bool = False,
    labels: tuple[str, ...] = (),
) -> Lines:
    """A `precision` of None is inferred. Lines without a timestamp get the present time."""
    parsed = line_protocol.parse(
        body, precision=precision, now=line_protocol.arrival, as_tags=labels
    )
    first_with = {fault: line for line, fault in reversed(parsed.bad)}
    malformed: Counter[Reason] = Counter()
    for fault, count in Counter(fault for _, fault in parsed.bad).items():
        malformed[Reason(f"unable to parse line {first_with[fault]}: {fault}")] = count
    table, bad = parsed.table, parsed.bad
    if (suspect := _of_coarser_precision(parsed)).any():
        malformed[_WRONG_PRECISION] = int(suspect.sum())
        lines = np.unique(table["line"].to_numpy()[suspect])[:_MOST_FAULTS].tolist()
        bad = sorted([*bad, *(line_protocol.BadLine(n, _WRONG_PRECISION.text) for n in lines)])
        table = table.filter(~suspect)
    keys, series = line_protocol.series_in(table, parsed.tag_sets)
    micros, nanos = np.divmod(table["time"].cast(pa.int64()).to_numpy(), 1000)
    return Lines(
        keys=keys,
        read_key=_read_key,
        series=series,
        time=micros,
        value=table["value"].to_numpy(),
        nanos=nanos.astype(np.int16) if nanos.any() else None,
        malformed=malformed,
        skipped=parsed.strings,
        whole=whole,
        body=body if quoted else b"",
        point=table["line"].to_numpy(),
        bad=bad,
    )


def _of_coarser_precision(parsed: line_protocol.Parsed) -> np.ndarray:
    """This century's times, read in a unit a thousand or more times too fine, fall in 1970."""
    if parsed.precision is None:
        return np.zeros(len(parsed.table), bool)
    nanoseconds = parsed.table["time"].cast(pa.int64()).to_numpy()
    earliest = _SECONDS_TO_2000 * line_protocol.NANOSECONDS[parsed.precision]
    return (nanoseconds >= earliest) & (nanoseconds < _SECONDS_TO_2100 * 10**6)


def _read_key(key: line_protocol.Key) -> Labelled:
    measurement, field, tags = key
    return Labelled(field, dict(tags), measurement)
