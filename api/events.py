"""Event logs, and the patterns that they hold."""

from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa

from streamcube.backends.protocol import operation
from streamcube.cluster.engine import Engine
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.events.spec import DerivedEvents, EventsSpec
from streamcube.cube.plan import plan_of
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.store import Session
from streamcube.cube.timeline.slices import parse_slice
from streamcube.cube.views.view_plan import ViewPlan
from streamcube.mining.cooccurrence.spec import CooccurrenceSpec
from streamcube.queries import Query, add_step
from streamcube.recipes import Recipe


class EventLog(Query[EventsSpec], spec=EventsSpec):
    """Rows of `time`, `stream` and `item`: what was seen, where and when."""

    def plot(self) -> Any:
        """How many events each stream had over time. Gives Matplotlib axes."""
        from streamcube.plots.events import plot_activity

        return plot_activity(self.to_pandas())


class Cooccurrences(Query[CooccurrenceSpec], spec=CooccurrenceSpec):
    """Rows of `items, size, support, repeats, streams, start_time, end_time`."""

    @staticmethod
    def _spec_to_schedule(spec: CooccurrenceSpec) -> CooccurrenceSpec:
        return replace(spec, by_period=True)

    def plot(self, pattern: Any = 0) -> Any:
        """A pattern's events in the streams of its witness. Gives Matplotlib axes.

        Args:
            pattern: The number of its row, or its items.
        """
        from streamcube.plots.events import chosen_pattern, plot_pattern

        row = chosen_pattern(self.to_pandas(), pattern)
        span = slice(row["start_time"], row["end_time"])
        events = self._backend.call(witness, self._recipe, span).to_pandas()
        return plot_pattern(row, events, pd.Timedelta(self._spec.within, "us"))


@operation("/query/witness", "query", documented=False)
def witness(engine: Engine, query: Recipe, time: Any) -> pa.Table:
    """The events at this time of the log that a query of co-occurrences mines."""
    log = sel(engine.store.snapshot(), query.spec_of(CooccurrenceSpec).events, time)
    return engine.collect(log)[0]


def events_of(session: Session, spec: Any, stream: str, item: str) -> EventsSpec:
    """The rows of a query about a view's regions, as an event log."""
    groups, series = ViewPlan(session, spec.view).outlines[0].groups, session.snapshot.series
    columns = plan_of(spec, session).columns
    held = groups.labels.column_names
    tags = [tag for tag in series.tags_among(groups.member) if series.columns[tag] in held]
    return EventsSpec(DerivedEvents(spec, stream, item, groups.by).checked(columns, series, tags))


@add_step(EventLog, example={"time": "2024-01-01 01"})
def sel(snapshot: Snapshot, spec: EventsSpec, /, time: Any = None, **others: Any) -> EventsSpec:
    """Keep a slice with both ends included, or one period; "2024-03" is the whole month."""
    if others:
        raise StreamCubeError(
            f"An event log is selected by time= alone, not by {next(iter(others))}=."
        )
    if time is None:
        return spec
    span = spec.span & parse_slice(time, snapshot.schema.zone)
    return replace(spec, span=span)


@add_step(EventLog, example={"within": "1min", "period": "1h", "min_streams": 2})
def cooccurrences(
    snapshot: Snapshot,
    spec: EventsSpec,
    /,
    *,
    within: Any,
    period: Any,
    min_streams: int,
    size: int | None = None,
    keep: str = "closed",
    max_patterns: int = 100_000,
    method: str = "exact",
    epsilon: int | None = None,
    lam: float | None = None,
) -> CooccurrenceSpec:
    """The sets of items that are seen together in several streams, most repeated first.

    Args:
        within: How far apart a set's events may lie in one stream.
        period: How far apart its events may lie across all the streams.
        min_streams: In how many streams it must be seen.
        size: Give every frequent set of this many items, whatever `keep` says.
        keep: closed (no superset has the same support), maximal or all.
        max_patterns: Stop with an error if there are more than this.
        method: exact; dfcp, which is far slower; or mdfcp, which may also miss sets.
        epsilon: mdfcp tries a candidate once its first item was in this many more streams (3).
        lam: It is dropped if it was itself in less than this share of them (1/3).
    """
    return CooccurrenceSpec.checked(
        spec,
        within=within,
        period=period,
        min_streams=min_streams,
        size=size,
        keep=keep,
        max_patterns=max_patterns,
        method=method,
        epsilon=epsilon,
        lam=lam,
    )


@add_step(Cooccurrences, example={})
def by_period(snapshot: Snapshot, spec: CooccurrenceSpec, /) -> CooccurrenceSpec:
    """The patterns of each fixed `period`, which gets a column, by where their witness ends.

    Its table is kept current by redoing only the periods that new or late events touch.
    """
    return replace(spec, by_period=True)
