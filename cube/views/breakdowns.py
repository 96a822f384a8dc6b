"""Each series' part of a grouped cuboid's cells, kept where readings expire.

With it, a series can still be taken out of those cells, or moved between them, exactly. It holds
only sums and the table's own aggregate, lasts as long as synopses do, and serves no query.
"""

from dataclasses import dataclass, replace

from streamcube.cube.store.change import Change
from streamcube.cube.store.files import DataFile
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.store import Session
from streamcube.cube.timeline.spans import FOREVER, Span, clip
from streamcube.cube.views.aggregates import Accumulator
from streamcube.cube.views.aggregates.basic import Sum
from streamcube.cube.views.cuboid_writing import first_rollup, write_states
from streamcube.cube.views.cuboids import Cuboid
from streamcube.cube.views.groups import Groups

LEAST_TICKS = 10
"""With shorter windows it would take more room than the readings that it outlives."""


@dataclass(frozen=True)
class Breakdown(Cuboid):
    """Its files are its table's states too, under a negative variant."""

    @classmethod
    def of(cls, cuboid: Cuboid) -> "Breakdown":
        view = first_rollup(cuboid)
        view = replace(view, steps=(replace(view.base, by=None),))
        return cls(cuboid.table, ~cuboid.variant, view, cuboid.windows)

    @property
    def accumulators(self) -> tuple[Accumulator, ...]:
        return tuple(dict.fromkeys((Sum(), self.view.base.aggregate.accumulator)))

    def files(self, snapshot: Snapshot) -> list[DataFile]:
        """In time order. They cover all time from the start of the first."""
        states = snapshot.files_of("states", self.table.name)
        return [file for file in states if file.variant == self.variant]


def is_due(snapshot: Snapshot, cuboid: Cuboid) -> bool:
    """Whether the cuboid should have a breakdown, and has none yet."""
    view, schema = cuboid.view, snapshot.schema
    if schema.keep_raw is None or view.accuracy is not None or not view.base.is_mergeable:
        return False
    if cuboid.windows.grid.step.nominal < LEAST_TICKS * schema.unit.nominal:
        return False
    selected = view.selection.series_in(snapshot)
    mixes_series = len(Groups.of(snapshot.series, selected, view.base.first_by)) < selected.sum()
    return bool(mixes_series) and not Breakdown.of(cuboid).files(snapshot)


def update(change: Change, session: Session, cuboid: Cuboid) -> None:
    """Begin the cuboid's breakdown if it is due, or redo its stale panes."""
    snapshot, breakdown = session.snapshot, Breakdown.of(cuboid)
    windows, files = breakdown.windows, breakdown.files(snapshot)
    on_disk = Span(windows.pane_ceil(snapshot.dropped_before), FOREVER)
    if files:
        forgotten = windows.pane_floor(min(snapshot.forgotten_before, snapshot.dropped_before))
        stale = {}
        for name in {*snapshot.measures, *(file.measure for file in files)}:
            stale[name] = clip(breakdown.panes_to_redo(snapshot, name), on_disk)
            own = [file for file in files if file.measure == name]
            change.cut_out(own, [Span(-FOREVER, forgotten), *stale[name]])
    elif is_due(snapshot, cuboid):
        stale = {name: [on_disk] for name in snapshot.measures}
    else:
        return
    change.swap([], write_states(session, breakdown, stale))
