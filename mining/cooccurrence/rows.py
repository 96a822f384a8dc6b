"""FoundPatterns patterns as the rows that users see."""

from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.store.events import in_sorted_order
from streamcube.mining.cooccurrence.records import FoundPatterns
from streamcube.mining.cooccurrence.shuffle import ShardedNames

Names: TypeAlias = pa.Array | ShardedNames


def rows_of(
    columns: pa.Schema, found: FoundPatterns, items: Names, streams: Names, since: int
) -> pa.Table:
    size, support, repeats, start, end = found.facts.T
    members = _sorted_lists(found.items, size, items)
    seen_in = _sorted_lists(found.streams, support, streams)
    period = [np.full(len(size), since)] if "period" in columns.names else []
    return pa.table([*period, members, size, support, repeats, seen_in, start, end], schema=columns)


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
