"""What every view and query can do, how its kinds get their methods, and its background jobs."""

import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, Generic, TypeVar

import pandas as pd
import pyarrow as pa

from streamcube.backends.protocol import Backend, P, Submitted, T, operation
from streamcube.cluster.advice import advise
from streamcube.cluster.engine import Engine
from streamcube.cluster.frames import to_frame
from streamcube.cluster.history import Entry
from streamcube.cluster.preview import preview_rows
from streamcube.cluster.schedules import add_schedule
from streamcube.cluster.user_warnings import warn
from streamcube.cube import tables
from streamcube.cube.arguments import copied, number, one_of, whole_number
from streamcube.cube.calls import Checked, as_method, bind_arguments
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.plan import plan_of
from streamcube.cube.specs import parts_of
from streamcube.cube.sql.spec import SqlSpec
from streamcube.cube.views.meanings import units_of
from streamcube.cube.views.spec import ViewSpec
from streamcube.export import writing
from streamcube.notebooks import PREVIEW_ROWS, abridged, job_html, query_html
from streamcube.recipes import STEPS, Follower, Recipe, Step

Spec = TypeVar("Spec")
Build = TypeVar("Build", bound=Callable[..., Any])

QUERY_CLASSES: dict[type, type["Query[Any]"]] = {}
"""By the type of their specification."""

if TYPE_CHECKING:
    # Type checkers cannot see the methods that steps become, so a class names its built-in steps
    # with these. Any other step works the same, and is just untyped.
    Builder = Callable[Concatenate[Any, Any, P], Any]

    def giving(result: type[T], build: Builder[P]) -> Callable[Concatenate[Any, P], T]: ...

    def giving_self(build: Builder[P]) -> Callable[Concatenate[T, P], T]: ...

    def transforming(transform: Callable[P, Any]) -> Callable[Concatenate[T, P], T]: ...


class Job(Checked):
    """A query that runs in the background, from `submit()`."""

    def __init__(self, submitted: Submitted) -> None:
        self._submitted = submitted

    @property
    def status(self) -> str:
        """One of "running", "finished", "failed" and "cancelled"."""
        return self._submitted.state()["status"]

    @property
    def progress(self) -> float:
        """From 0 to 1. It never falls."""
        return self._submitted.state()["progress"]

    @property
    def stats(self) -> dict[str, Any]:
        """Tasks and seconds so far; once finished, also rows and the query's own measures."""
        return self._submitted.state()["stats"]

    def result(self, timeout: float | None = None) -> pd.DataFrame:
        """Wait for its frame, or raise its error. After `timeout` seconds, raise TimeoutError."""
        self._submitted.wait(math.inf if timeout is None else number("timeout", timeout))
        if self.status == "running":
            raise TimeoutError(f"The job is still running after {timeout} seconds.")
        return to_frame(self._submitted.result())

    def cancel(self) -> None:
        """Stop the job, unless it has ended. Tasks that are under way are abandoned."""
        self._submitted.cancel()

    def __repr__(self) -> str:
        return "<Job {status}, {progress:.0%}>".format_map(self._submitted.state())

    def _repr_html_(self) -> str:
        return job_html(self._submitted.state())


class Query(Checked, Generic[Spec]):
    """Immutable and lazy: nothing is computed until a result is asked for."""

    _spec_type: ClassVar[type]

    def __init_subclass__(cls, spec: type) -> None:
        """Each subclass names the type of specification that it stands for."""
        super().__init_subclass__()
        cls._spec_type, QUERY_CLASSES[spec] = spec, cls

    def __init__(self, backend: Backend, recipe: Recipe) -> None:
        self._backend, self._recipe = backend, recipe
        self._spec: Spec = recipe.spec

    if TYPE_CHECKING:  # steps become methods at import, which type checkers cannot see

        def __getattr__(self, step: str) -> Callable[..., Any]: ...

    @property
    def description(self) -> str:
        """The calls that make it, as Python."""
        return str(self._spec)

    def to_pandas(self) -> pd.DataFrame:
        """Run it on the cube as it is now, and give its rows as a frame."""
        return to_frame(self.to_arrow())

    def to_arrow(self) -> pa.Table:
        """The rows of `to_pandas`, as an Arrow table."""
        return self._backend.call(collect, self._recipe)

    def head(self, n: int = 5) -> pd.DataFrame:
        """The first `n` rows of `to_pandas`. A view computes only as much as they need."""
        return to_frame(self._backend.call(head, self._recipe, n))

    def to_file(self, path: str | os.PathLike[str], *, format: str | None = None) -> None:
        """Write its rows as the command line does. A file is replaced once they are all there.

        Args:
            format: csv, json, parquet, xlsx or table. By default the suffix says; .txt is a table.
        """
        file, format = _destination(path, format)
        if format == "parquet":
            pieces = writing.parquet_bytes(self.to_arrow())
        else:
            pieces = writing.frame_bytes(frame := self.to_pandas(), format)
            warn(writing.warnings_for(frame, format, "an .xlsx file"))
        try:
            writing.write_file(file, pieces)
        except OSError as error:
            raise StreamCubeError(f"Cannot write {file}: {error.strerror}.") from None

    def explain(self) -> str:
        """The cuboids, synopses or readings that it would use, and its tasks."""
        return self._backend.call(explain, self._recipe)["plan"]

    def submit(self) -> Job:
        """Start it on the cluster, and return at once."""
        return Job(self._backend.submit(self._recipe))

    def materialize(self, name: str) -> None:
        """Keep the result as the table `name`, replacing any other. `refresh` updates it.

        A view's table is also a cuboid, which later views use where it fits.
        """
        self._backend.call(materialize, name, self._recipe)

    def schedule(self, name: str, *, every: Any, fallback_accuracy: int | None = None) -> None:
        """Materialize it up to the watermark, and keep it current, also across restarts.

        It runs on each `refresh`, and as it falls due under `streamcube serve` or `schedule run`.

        Args:
            every: How often it falls due.
            fallback_accuracy: For a view: the accuracy to use while runs outlast `every`. The
                table then has the columns `error` and `accuracy`, which mark such rows.
        """
        self._backend.call(schedule, name, self._recipe, every, fallback_accuracy)

    def plot(self) -> Any:
        """Its numbers against its first column of times, or else as bars. Gives Matplotlib axes."""
        from streamcube.plots.views import plot_table

        return plot_table(self.to_pandas())

    @staticmethod
    def _spec_to_schedule(spec: Spec) -> Spec:
        return spec

    def _units(self) -> dict[str, str]:
        return self._backend.call(units, self._recipe)["units"]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {abridged(self.description)}>"

    def _repr_html_(self) -> str:
        return query_html(type(self), self.description)


class SqlQuery(Query[SqlSpec], spec=SqlSpec):
    """A SELECT over the cube's tables."""


def _destination(path: Any, format: Any) -> tuple[Path, str]:
    """Refuse now what would otherwise fail after the work."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise StreamCubeError(f"to_file() needs a path such as 'result.csv', not {path!r}.")
    file = Path(os.path.expanduser(path))
    if os.path.isdir(file):
        raise StreamCubeError(f"{file} is a folder. Name a file in it, such as 'result.csv'.")
    if not os.path.isdir(file.parent):
        raise StreamCubeError(f"There is no folder {file.parent}.")
    if format is None and not (format := writing.format_of(file)):
        raise StreamCubeError(
            f"The name {file.name!r} does not say which format to write. "
            "End it in .csv, .json, .parquet, .xlsx or .txt, or give format=."
        )
    return file, one_of("format", format, writing.FORMATS)


def query_of(backend: Backend, recipe: Recipe) -> Any:
    """The query for a recipe that has been carried out, in the class for its specification."""
    return QUERY_CLASSES[type(recipe.spec)](backend, recipe)


def with_steps(query: Query[Any], written: list[Any]) -> Any:
    """The query after further steps, which are written as in a file of rules."""
    backend = query._backend
    return query_of(backend, Follower(backend.start, backend.extend).steps(query._recipe, written))


def add_step(
    kind: type[Query[Any]],
    name: str | None = None,
    *,
    planning: bool = False,
    example: Mapping[str, Any] | None = None,
) -> Callable[[Build], Build]:
    """Make a function a method of `kind`, and a step that recipes can name. See `recipes.Step`."""

    def add(build: Build) -> Build:
        step = Step(name or build.__name__, build, planning, example)
        STEPS[kind._spec_type][step.name] = step
        setattr(kind, step.name, _method_for(step))
        return build

    return add


def _method_for(step: Step) -> Callable[..., Any]:
    def method(self: Query[Any], /, *args: Any, **kwargs: Any) -> Any:
        arguments = copied(bind_arguments(step.name, step.signature, args, kwargs))
        for key, other in arguments.items():
            if isinstance(other, Query):
                if other._backend.location != self._backend.location:
                    raise StreamCubeError(f"{step.name}() takes a view of the same cube.")
                arguments[key] = other._recipe
        return query_of(self._backend, self._backend.extend(self._recipe, step.name, arguments))

    return as_method(method, step.name, step.signature, step.build.__doc__)


@operation("/query", "query", bare=True)
def collect(engine: Engine, query: Recipe, empty: bool = False) -> pa.Table:
    """Run a view, a miner or SQL, and wait for its rows. `empty` adds a view's empty cells."""
    if empty:
        table, plan = engine.collect(query.spec_of(ViewSpec), empty=True)
    else:
        table, plan = engine.collect(query.spec)
    warn(plan.warnings)
    return table


@operation("/query/head", "query", bare=True)
def head(engine: Engine, query: Recipe, n: int = 5) -> pa.Table:
    """The first `n` rows of a view, a miner or SQL."""
    table, plan = engine.collect(query.spec, first=whole_number("n", n, least=0))
    warn(plan.warnings)
    return table


@operation("/query/preview", "check", bare=True, documented=False)
def preview(engine: Engine, query: Recipe) -> pa.Table:
    """The rows of a view that a notebook shows, and one more; refused if they take long."""
    return preview_rows(engine, query.spec_of(ViewSpec), PREVIEW_ROWS + 1)


@operation("/query/explain", "query", bare=True)
def explain(engine: Engine, query: Recipe) -> dict[str, str]:
    """The plan, as text."""
    with engine.reading(None) as session:
        plan = plan_of(query.spec, session).explain()
        return {"plan": "\nHint: ".join([plan, *advise(engine.store, query.spec)])}


@operation("/query/units", "check", bare=True, documented=False)
def units(engine: Engine, query: Recipe) -> dict[str, dict[str, str]]:
    """The units of the values in a query's rows, by measure."""
    view = next((part for part in parts_of(query.spec) if isinstance(part, ViewSpec)), None)
    return {"units": {} if view is None else units_of(engine.store.snapshot(), view)}


@operation("/tables", "change")
def materialize(engine: Engine, name: Any, query: Recipe) -> None:
    """Run a query now, and keep it as a table."""
    with engine.writing(Entry("materialize", name=str(name), query=query.spec)) as session:
        messages = tables.materialize(engine.store, session, name, query.spec)
    warn(messages)


@operation("/schedules", "change")
def schedule(
    engine: Engine, name: Any, query: Recipe, every: Any, fallback_accuracy: Any = None
) -> None:
    """Keep a query's table current. `every` is a duration, such as "5min"."""
    spec = QUERY_CLASSES[type(query.spec)]._spec_to_schedule(query.spec)
    warn(add_schedule(engine, name, spec, every, fallback_accuracy))
