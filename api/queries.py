"""What every view and query can do."""

from typing import TYPE_CHECKING, Any, Generic, TypeVar

import pandas as pd
import pyarrow as pa

from streamcube.cluster.advice import advice_for_query
from streamcube.cluster.engine import Engine, to_frame
from streamcube.cluster.history import Entry
from streamcube.cluster.jobs import Job
from streamcube.cluster.schedules import add_schedule
from streamcube.cluster.user_warnings import warn
from streamcube.cube import plan, tables
from streamcube.cube.calls import Checked
from streamcube.cube.plan import plan_of
from streamcube.cube.sql.spec import SqlSpec
from streamcube.cube.views.spec import ViewSpec
from streamcube.notebooks import query_html

if TYPE_CHECKING:
    from streamcube.cubes import Cube

Spec = TypeVar("Spec", bound=plan.Query)


class Query(Checked, Generic[Spec]):
    """Immutable and lazy: nothing is computed until a result is asked for."""

    def __init__(self, engine: Engine, spec: Spec) -> None:
        self._engine = engine
        self._spec = spec

    def to_pandas(self) -> pd.DataFrame:
        """Run it on the cube as it is now, and give its rows as a frame."""
        return to_frame(self._collect())

    def to_arrow(self) -> pa.Table:
        """The rows of `to_pandas`, as an Arrow table."""
        return self._collect()

    def explain(self) -> str:
        """The cuboids, synopses or readings that it would use, and its tasks."""
        with self._engine.reading(None) as session:
            text = plan_of(self._spec, session).explain()
            return "\n".join([text, *advice_for_query(self._engine.store, self._spec)])

    def submit(self) -> Job:
        """Start it on the cluster, and return at once."""
        return self._engine.submit(self._spec)

    def materialize(self, name: str) -> None:
        """Keep the result as the table `name`, replacing any other. `refresh` updates it.

        A view's table is also a cuboid, which later views use where it fits.
        """
        with self._engine.writing(
            Entry("materialize", name=str(name), query=self._spec)
        ) as session:
            messages = tables.materialize(self._engine.store, session, name, self._spec)
        warn(messages)

    def schedule(self, name: str, *, every: Any, fallback_accuracy: int | None = None) -> None:
        """Materialize it up to the watermark, and keep it current, also across restarts.

        It runs on each `refresh`, and as it falls due under `streamcube serve` or `schedule run`.

        Args:
            every: How often it falls due.
            fallback_accuracy: For a view: the accuracy to use while runs outlast `every`. The
                table then has the columns `error` and `accuracy`, which mark such rows.
        """
        spec = self._spec_to_schedule()
        warn(add_schedule(self._engine, name, spec, every, fallback_accuracy))

    def _spec_to_schedule(self) -> plan.Query:
        return self._spec

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._description()}>"

    def _repr_html_(self) -> str:
        return query_html(type(self), self._description())

    def _belongs_to(self, cube: "Cube") -> bool:
        return self._engine.store.folder == cube._location

    def _description(self) -> str:
        return str(self._spec)

    def _units(self) -> dict[str, str]:
        """Of the values in its rows, by measure."""
        view = getattr(self._spec, "view", self._spec)
        return view.units(self._engine.store.snapshot()) if isinstance(view, ViewSpec) else {}

    def _collect(self, **options: Any) -> pa.Table:
        table, finished = self._engine.collect(self._spec, **options)
        warn(finished.warnings)
        return table


class SqlQuery(Query[SqlSpec]):
    """A SELECT over the cube's tables."""

    def plot(self) -> Any:
        """Its numbers against its first column of times, or else as bars. Gives Matplotlib axes."""
        from streamcube.plots.views import plot_table

        return plot_table(self.to_pandas())
