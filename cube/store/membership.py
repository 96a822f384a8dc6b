"""Keeps track of which series each measure has, and since when they are in its tree."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from streamcube.cube.store.change import Change
from streamcube.cube.store.snapshot import Measure, Measures
from streamcube.cube.timeline.spans import FOREVER, Span


def ids_for(measures: Measures, names: list[str]) -> dict[str, int]:
    """The cube's own, and unused ones for measures that are new."""
    ids = {name: measures[name].id for name in names if name in measures}
    if new := [name for name in dict.fromkeys(names) if name not in ids]:
        first = max(measures.names, default=-1) + 1
        ids |= {name: first + place for place, name in enumerate(new)}
    return ids


def admit(
    change: Change,
    name: str,
    ids: Mapping[str, int],
    series: np.ndarray,
    first_ticks: np.ndarray,
    latest_offset: int,
) -> None:
    """Make room for readings of these series, ascending, from the ticks that start at these times.

    A new series joins the tree after the ticks already stored, or at its own first reading.
    """
    if (old := change.measures.get(name) or change.base.measures.get(name)) is None:
        joined = np.full(len(series), -FOREVER)
        change.measures[name] = Measure(name, series, joined, latest_offset, ids[name])
        return
    members = np.union1d(old.series, series).astype(np.int32)
    before = np.full(len(members), FOREVER)
    before[members.searchsorted(old.series)] = old.joined
    joined, places = before.copy(), members.searchsorted(series)
    joined[places] = np.minimum(joined[places], first_ticks)
    if (moved := joined < before).any():
        stored_until = change.base.schema.ticks.ceil(change.base.extent(name).stop)
        joined[(before == FOREVER) & (joined > stored_until)] = stored_until
        reshaped = Span(int(joined[moved].min()), min(int(before[moved].max()), stored_until))
        change.invalidate(name, [reshaped], shape_only=True)
    if moved.any() or latest_offset > old.latest_offset:
        offset = max(latest_offset, old.latest_offset)
        change.measures[name] = replace(old, series=members, joined=joined, latest_offset=offset)
