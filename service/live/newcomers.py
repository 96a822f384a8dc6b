"""Checks new senders' series against what the cube holds: its fixed attributes, and its limits."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube import limits
from streamcube.cube.series import keys_of, label_schema
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.timeline.spans import is_finite
from streamcube.service.live.naming import Attributes, Named
from streamcube.service.live.samples import Reason


class Newcomers:
    """Those of one commit, which must also agree with one another."""

    def __init__(self) -> None:
        self._attributes: dict[tuple[str, ...], Attributes] = {}
        self._series: set[tuple[str, ...]] = set()
        self._measures: set[str] = set()

    def checked(self, series: Sequence[Named], snapshot: Snapshot) -> list[Named | Reason]:
        if not series:
            return []
        schema, table = snapshot.schema, snapshot.series
        levels = label_table([named.levels for named in series], schema.levels)
        ids = pc.index_in(keys_of(levels), table.keys)
        columns = [table.labels[name].take(ids).to_pylist() for name in schema.attributes]
        return [
            self._beyond_limits(named, place is None, snapshot)
            or self._with_attributes(named, place, tuple(stored), snapshot)
            for named, place, *stored in zip(series, ids.to_pylist(), *columns, strict=True)
        ]

    def _beyond_limits(self, named: Named, is_new: bool, snapshot: Snapshot) -> Reason | None:
        if named.measure not in snapshot.measures and named.measure not in self._measures:
            if len(snapshot.measures) + len(self._measures) >= limits.MOST_MEASURES:
                return Reason(f"the cube is at its limit of {limits.MOST_MEASURES:,} measures")
            self._measures.add(named.measure)
        if is_new and named.levels not in self._series:
            if len(snapshot.series) + len(self._series) >= limits.MOST_SERIES:
                return Reason(f"the cube is at its limit of {limits.MOST_SERIES:,} series")
            self._series.add(named.levels)
        return None

    def _with_attributes(
        self, named: Named, place: int | None, stored: Attributes, snapshot: Snapshot
    ) -> Named | Reason:
        names = snapshot.schema.attributes
        if not names:
            return named
        is_closed = place is not None and is_finite(snapshot.expired_before)
        is_fixed = is_closed or (place is not None and snapshot.in_use[place])
        held = self._attributes.get(named.levels, stored if is_fixed else named.attributes)
        pairs = list(zip(named.attributes, held, strict=True))
        for name, (new, old) in zip(names, pairs, strict=True):
            if new and old and new != old:
                text = f"the series {'/'.join(named.levels)!r} has {name}={old!r}, not {new!r}"
                return Reason(f"{text}. An attribute is fixed")
        if is_closed:  # readings have expired, so cuboids could not be regrouped
            return named._replace(attributes=stored)
        self._attributes[named.levels] = tuple(old or new for new, old in pairs)
        return named


def label_table(rows: Sequence[Sequence[str | None]], names: Sequence[str]) -> pa.Table:
    columns = [[row[place] for row in rows] for place in range(len(names))]
    return pa.table(columns, schema=label_schema(names))
