"""Correlated pairs of series, and what can be made of them."""

from typing import TYPE_CHECKING

from streamcube.cube.store.snapshot import Snapshot
from streamcube.mining.correlation.spec import CorrelationSpec, GroupsSpec, TransitionsSpec
from streamcube.queries import Query, add_step

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Correlations(Query[CorrelationSpec], spec=CorrelationSpec):
    """Rows of `start_time, end_time, a, b, r, n, p, p_effective`, each pair once per window."""

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """A matrix of r for one window; for several, each pair's r over time."""
        from streamcube.plots.correlations import plot_pairs

        return plot_pairs(self.to_pandas(), ax)


class CorrelatedGroups(Query[GroupsSpec], spec=GroupsSpec):
    """Rows of `start_time, end_time, members`."""

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The size of the group that each series is in, over time."""
        from streamcube.plots.correlations import plot_groups

        return plot_groups(self.to_pandas(), ax)


class Transitions(Query[TransitionsSpec], spec=TransitionsSpec):
    """Rows of `start_time, end_time, a, b, change, r`, with the r of the window that has the pair.

    `change` is "appeared" or "vanished". All pairs of the first window appear.
    """

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """How many pairs appear and vanish in each window."""
        from streamcube.plots.correlations import plot_transitions

        return plot_transitions(self.to_pandas(), ax)


@add_step(Correlations, example={})
def groups(snapshot: Snapshot, spec: CorrelationSpec, /) -> GroupsSpec:
    """The series that pairs connect in each window: `start_time, end_time, members`."""
    return GroupsSpec(spec)


@add_step(Correlations, example={})
def transitions(snapshot: Snapshot, spec: CorrelationSpec, /) -> TransitionsSpec:
    """The pairs that a window has and the one before it lacks, or the other way round."""
    return TransitionsSpec(spec)
