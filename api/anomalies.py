"""What is unusual in a view, and what changed during an incident."""

from typing import TYPE_CHECKING

from streamcube.cube.events.spec import EventsSpec
from streamcube.cube.store.store import Session
from streamcube.events import events_of
from streamcube.mining.anomalies.spec import AnomalySpec, ChangesSpec
from streamcube.queries import Query, add_step

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Anomalies(Query[AnomalySpec], spec=AnomalySpec):
    """Rows of `region, level, measure, kind, start_time, end_time, score, value, expected`."""

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The episodes against time, a line for each region and a colour for each kind."""
        from streamcube.plots.anomalies import plot_episodes

        return plot_episodes(self.to_pandas(), ax)


class Changes(Query[ChangesSpec], spec=ChangesSpec):
    """Rows of `series, measure, score, value, expected`, most changed first."""

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Bars for the series that changed most."""
        from streamcube.plots.anomalies import plot_changes

        return plot_changes(self.to_pandas(), self._units(), ax)


@add_step(Anomalies, planning=True, example={"stream": "region", "item": "measure"})
def events(session: Session, spec: AnomalySpec, /, *, stream: str, item: str) -> EventsSpec:
    """An event log with an event at the start of each episode.

    `stream` and `item` are each a column, such as "region", "measure" or "kind"; or a level
    or tag, for that label of the region. Regions that lack it give no event.
    """
    return events_of(session, spec, stream, item)
