"""The base of every plan that mines a view."""

from abc import abstractmethod
from typing import Protocol

from streamcube.cube.plan import Plan
from streamcube.cube.store.snapshot import Table
from streamcube.cube.store.store import Session
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span, hull, union
from streamcube.cube.views.spec import ViewSpec
from streamcube.mining.mined_view import MinedView


class ViewQuery(Protocol):
    """A specification that mines a view."""

    @property
    def view(self) -> ViewSpec: ...


class MinerPlan(Plan):
    """Unless a subclass knows better, any change to the view redoes the whole result."""

    def __init__(self, session: Session, spec: ViewQuery) -> None:
        super().__init__(session)
        self.spec = spec
        self.view = MinedView(session, spec.view)

    @abstractmethod
    def summary(self) -> str:
        """Say for `explain` how large the search is, and how it is cut into tasks."""

    def explain(self) -> str:
        return "\n".join([str(self.spec), self.summary(), *self.view.describe_sources()])

    def stale(self, table: Table) -> list[Span]:
        return union([hull([table.extent, self.extent])]) if self.view.plan.stale(table) else []

    def holds_from(self, time: int) -> int:
        plan = self.view.plan
        return plan.earliest_needed([ALWAYS]) if plan.affected(Span(time, FOREVER)) else FOREVER
