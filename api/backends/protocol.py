"""What cubes, queries and jobs ask of a backend, and how an operation is declared for both."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from inspect import Signature, signature
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Literal, ParamSpec, Protocol, TypeVar

import pandas as pd
import pyarrow as pa

from streamcube.cluster.engine import Engine
from streamcube.cube.batch import Batch, IngestReport, Tally
from streamcube.cube.calls import without_first
from streamcube.cube.schema import Schema
from streamcube.cube.store.events import Events
from streamcube.recipes import Recipe

if TYPE_CHECKING:
    import xarray as xr

P = ParamSpec("P")
T = TypeVar("T")

Read = Callable[[Schema, Tally, Callable[[float], None]], Iterable[T]]
"""Reads a user's data for a cube, noting what it leaves out and reporting its progress."""
Kind = Literal["state", "check", "query", "trial", "change"]
"""How much work a call is. A service has threads for each kind, and answers "state" to GET."""


@dataclass(frozen=True)
class Operation(Generic[P, T]):
    """A call that runs beside the cube. The client's request and the service's route follow."""

    run: Callable[Concatenate[Engine, P], T]
    """It gives None, a dict, a table or a frame. It must check its arguments: clients send them."""
    path: str
    kind: Kind
    bare: bool
    """Whether its first argument, a recipe or a set of rules, is the request's body itself."""
    documented: bool

    @property
    def method(self) -> str:
        return "GET" if self.kind == "state" else "POST"

    @cached_property
    def signature(self) -> Signature:
        return without_first(1, signature(self.run))

    @property
    def gives_table(self) -> bool:
        return self.signature.return_annotation in (pa.Table, pd.DataFrame)


OPERATIONS: list[Operation[..., Any]] = []


def operation(
    path: str, kind: Kind, *, bare: bool = False, documented: bool = True
) -> Callable[[Callable[Concatenate[Engine, P], T]], Operation[P, T]]:
    """Declare the operation at /api/v1 + `path`. Its function's docstring describes the route."""

    def declare(run: Callable[Concatenate[Engine, P], T]) -> Operation[P, T]:
        OPERATIONS.append(declared := Operation(run, path, kind, bare, documented))
        return declared

    return declare


class Submitted(Protocol):
    """A query that a backend runs in the background."""

    def state(self) -> Mapping[str, Any]:
        """Its `status`, `progress` and `stats`."""

    def wait(self, seconds: float) -> None: ...

    def result(self) -> pa.Table:
        """Once it has ended: its rows, or its error."""

    def cancel(self) -> None: ...


class Backend(Protocol):
    """Only what a client does partly by itself has a method. The rest goes through `call`."""

    location: str
    schema: Schema
    """As it was on opening. Its levels, unit and zone never change."""

    @property
    def engine(self) -> Engine:
        """For work that only the cube's own machine can do. A client refuses."""

    def call(self, operation: Operation[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...

    def start(self, source: str, argument: Any) -> Recipe:
        """Begin a query at one of `recipes.SOURCES`."""

    def extend(self, recipe: Recipe, step: str, arguments: dict[str, Any]) -> Recipe: ...

    def submit(self, recipe: Recipe) -> Submitted: ...

    def dataset(self, recipe: Recipe, chunks: Any) -> "xr.Dataset": ...

    def sql(self, text: str) -> pd.DataFrame: ...

    def ingest(self, read: Read[Batch], repeats: str | None, about: str) -> IngestReport:
        """`about` names the data in the history of jobs."""

    def ingest_events(self, read: Read[Events], name: str, about: str) -> IngestReport: ...

    def close(self) -> None: ...
