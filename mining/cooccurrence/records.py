"""Measures a frequent set: its support, its repeats, and the best span, which has that support.

A record is a pattern's items and streams, and then its facts. Kernels put records end to end,
and `FoundPatterns` turns them into the rows that users see.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.store.events import in_sorted_order
from streamcube.mining.cooccurrence.index import EventIndex
from streamcube.mining.cooccurrence.occurrences import as_int, order_of
from streamcube.mining.cooccurrence.shuffle import Names
from streamcube.mining.cooccurrence.spec import NEVER, Limits
from streamcube.reduction.compiling import helper

_FACTS = 5


class FoundPatterns(NamedTuple):
    status: int
    facts: np.ndarray
    """int64 (patterns, 5): size, support, repeats, and the best span's start and end."""
    items: np.ndarray
    """Those of every pattern in turn; likewise the best spans' `streams`."""
    streams: np.ndarray

    @classmethod
    def of(cls, status: int, batches: list[np.ndarray]) -> "FoundPatterns":
        records = np.concatenate([np.empty(0, np.int64), *batches])
        ends, end = [], len(records)
        while end:
            ends.append(end)
            end -= _FACTS + int(records[end - _FACTS]) + int(records[end - _FACTS + 1])
        facts = records[np.array(ends[::-1], np.int64)[:, None] + np.arange(-_FACTS, 0)]
        lengths = np.column_stack([facts[:, :2], np.full(len(facts), _FACTS)])
        role = np.repeat(np.tile(np.arange(3, dtype=np.int8), len(facts)), lengths.ravel())
        return cls(status, facts, records[role == 0], records[role == 1])

    def rows(self, columns: pa.Schema, items: Names, streams: Names, since: int) -> pa.Table:
        size, support, repeats, start, end = self.facts.T
        members = _sorted_lists(self.items, size, items)
        seen_in = _sorted_lists(self.streams, support, streams)
        period = [np.full(len(size), since)] if "period" in columns.names else []
        values = [*period, members, size, support, repeats, seen_in, start, end]
        return pa.table(values, schema=columns)


def in_order(rows: pa.Table) -> pa.Table:
    """Most repeated first; then the strongest, the largest, the earliest, and by items."""
    keys = rows.append_column("text", pc.binary_join(rows["items"], "\0"))
    most = [(name, "descending") for name in ("repeats", "support", "size")]
    least = [(name, "ascending") for name in ("end_time", "text")]
    return rows.take(pc.sort_indices(keys, most + least))


def _sorted_lists(codes: np.ndarray, lengths: np.ndarray, names: Names) -> pa.Array:
    used, codes = np.unique(codes, return_inverse=True)
    places, in_use = in_sorted_order(codes, names.take(used))
    owners = np.repeat(np.arange(len(lengths)), lengths)
    places = np.sort(owners << 32 | places) & 0xFFFFFFFF
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)), in_use.take(places))


@helper(allocates=True)
def add_record(
    index: EventIndex,
    limits: Limits,
    members: np.ndarray,
    seen: np.ndarray,
    records: np.ndarray,
    used: int,
) -> tuple[np.ndarray, int]:
    """Add a record, unless no best span ends late enough. Returns the records, and their length."""
    starts, ends = np.empty(len(seen), np.int64), np.empty(len(seen), np.int64)
    slots, streams = np.empty(len(seen), np.int64), np.empty(len(seen), np.int64)
    count, slot = 0, -1
    for row in range(len(seen)):
        stream, start = index.stream[seen[row, 0]], index.time[seen[row, 0]]
        if slot < 0 or streams[slot] != stream:
            slot += 1
        elif starts[count - 1] == start:
            continue  # it is minimal only by the order of simultaneous events
        starts[count], ends[count] = start, index.time[seen[row, 1]]
        streams[slot], slots[count], count = stream, slot, count + 1
    orders = order_of(starts[:count]), order_of(ends[:count])
    latest = np.empty(slot + 1, np.int64)
    support, end, _ = _sweep(limits, starts, ends, slots, orders, latest, -as_int(NEVER))
    if support < limits.min_streams:
        return records, used
    repeats = _sweep(limits, starts, ends, slots, orders, latest, limits.min_streams)[2]
    if used + len(members) + support + _FACTS > len(records):
        old, records = records, np.empty(2 * (used + len(members) + support + _FACTS), np.int64)
        for at in range(used):
            records[at] = old[at]
    for at in range(len(members)):
        records[used], used = members[at], used + 1
    start, slot = end, -1
    for row in range(count - 1, -1, -1):
        if slots[row] != slot and ends[row] <= end <= starts[row] + limits.period:
            start, slot = min(start, starts[row]), slots[row]
            records[used], used = streams[slot], used + 1
    for fact in (len(members), support, repeats, start, end):
        records[used], used = fact, used + 1
    return records, used


@helper
def _sweep(
    limits: Limits,
    starts: np.ndarray,
    ends: np.ndarray,
    slots: np.ndarray,
    orders: tuple[np.ndarray, np.ndarray],
    latest: np.ndarray,
    enough: int,
) -> tuple[int, int, int]:
    """Slide a period along, starting afresh whenever it holds `enough` streams.

    Returns the most streams that it held, when it first did, and how often it started afresh.
    """
    by_start, by_end = orders
    for slot in range(len(latest)):  # each stream's latest occurrence, or -1
        latest[slot] = -1
    held = most = most_at = restarts = expired = 0
    floor = NEVER
    for done in range(len(by_end)):
        row = by_end[done]
        now = ends[row]
        floor = max(floor, now - limits.period)
        while expired < len(by_start) and starts[by_start[expired]] < floor:
            if latest[slots[by_start[expired]]] == by_start[expired]:
                latest[slots[by_start[expired]]], held = -1, held - 1
            expired += 1
        if starts[row] >= floor:
            held += latest[slots[row]] < 0
            latest[slots[row]] = max(latest[slots[row]], row)
        if now < limits.since or (done + 1 < len(by_end) and ends[by_end[done + 1]] == now):
            continue
        if held > most:
            most, most_at = held, now
        if held >= enough:
            restarts, floor = restarts + 1, now + 1
    return most, most_at, restarts
