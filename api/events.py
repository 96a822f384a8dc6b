"""Event logs, and the patterns that they hold."""

from dataclasses import replace
from typing import Any

import pandas as pd

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.events.spec import DerivedEvents, EventsSpec
from streamcube.cube.plan import plan_of
from streamcube.cube.timeline.slices import parse_slice
from streamcube.cube.views.view_plan import ViewPlan
from streamcube.mining.cooccurrence.spec import CooccurrenceSpec
from streamcube.queries import Query


class EventLog(Query[EventsSpec]):
    """Rows of `time`, `stream` and `item`: what was seen, where and when."""

    def sel(self, time: Any = None, **others: Any) -> "EventLog":
        """Keep a slice with both ends included, or one period; "2024-03" is the whole month."""
        if others:
            raise StreamCubeError(
                f"An event log is selected by time= alone, not by {next(iter(others))}=."
            )
        if time is None:
            return self
        span = self._spec.span & parse_slice(time, self._engine.store.schema.zone)
        return EventLog(self._engine, replace(self._spec, span=span))

    def cooccurrences(
        self,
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
    ) -> "Cooccurrences":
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
        spec = CooccurrenceSpec.checked(
            self._spec,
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
        return Cooccurrences(self._engine, spec)

    def plot(self) -> Any:
        """How many events each stream had over time. Gives Matplotlib axes."""
        from streamcube.plots.events import plot_activity

        return plot_activity(self.to_pandas())


class Cooccurrences(Query[CooccurrenceSpec]):
    """Rows of `items, size, support, repeats, streams, start_time, end_time`."""

    def by_period(self) -> "Cooccurrences":
        """The patterns of each fixed `period`, which gets a column, by where their witness ends.

        Its table is kept current by redoing only the periods that new or late events touch.
        """
        return Cooccurrences(self._engine, replace(self._spec, by_period=True))

    def _spec_to_schedule(self) -> CooccurrenceSpec:
        return self.by_period()._spec

    def plot(self, pattern: Any = 0) -> Any:
        """A pattern's events in the streams of its witness. Gives Matplotlib axes.

        Args:
            pattern: The number of its row, or its items.
        """
        from streamcube.plots.events import chosen_pattern, plot_pattern

        row = chosen_pattern(self.to_pandas(), pattern)
        events, within = self._witness(slice(row["start_time"], row["end_time"]))
        return plot_pattern(row, events, pd.Timedelta(within, "us"))

    def _witness(self, span: slice) -> tuple[pd.DataFrame, int]:
        """The log's events in `span`, and `within` in microseconds."""
        return EventLog(self._engine, self._spec.events).sel(span).to_pandas(), self._spec.within


def events_of(query: Query[Any], stream: str, item: str) -> EventLog:
    """The rows of a query about a view's regions, as an event log."""
    with query._engine.reading(None) as session:
        groups, series = (
            ViewPlan(session, query._spec.view).outlines[0].groups,
            session.snapshot.series,
        )
        columns = plan_of(query._spec, session).columns
    held = groups.labels.column_names
    tags = [tag for tag in series.tags_among(groups.member) if series.columns[tag] in held]
    source = DerivedEvents(query._spec, stream, item, groups.by).checked(columns, series, tags)
    return EventLog(query._engine, EventsSpec(source))
