"""Views and queries of a service. Each holds the calls that made it, for the service to replay.

Each kind is a subclass of the local one, whose signatures, help and plots it keeps.
"""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from streamcube.cluster.engine import to_frame
from streamcube.cube.arguments import is_list
from streamcube.cube.timeline.durations import Duration
from streamcube.cube.views.dataset import checked_chunks
from streamcube.queries import Query
from streamcube.recipes import STEPS
from streamcube.remote.jobs import RemoteJob
from streamcube.remote.tables import table_as_dataset

if TYPE_CHECKING:
    import xarray as xr

    from streamcube.cubes import Cube
    from streamcube.remote.cubes import RemoteCube


class RemoteQuery(Query[Any]):
    def __init__(self, cube: "RemoteCube", recipe: dict[str, Any], text: str) -> None:
        self._cube, self._connection = cube, cube._connection
        self._recipe, self._text = recipe, text

    def explain(self) -> str:
        return self._connection.call("POST", "/query/explain", self._recipe)["plan"]

    def submit(self) -> RemoteJob:
        job = RemoteJob(self._connection, self._connection.call("POST", "/jobs", self._recipe))
        self._cube._jobs.add(job)
        return job

    def materialize(self, name: str) -> None:
        self._connection.call("POST", "/tables", {"name": name, "query": self._recipe})

    def schedule(self, name: str, *, every: Any, fallback_accuracy: int | None = None) -> None:
        timing = {"every": every, "fallback_accuracy": fallback_accuracy}
        self._connection.call("POST", "/schedules", {"name": name, "query": self._recipe, **timing})

    def _belongs_to(self, cube: "Cube") -> bool:
        return self._connection.url == cube._location

    def _description(self) -> str:
        return self._text

    def _units(self) -> dict[str, str]:
        return self._connection.call("POST", "/query/units", self._recipe)["units"]

    def _collect(self, **options: Any) -> pa.Table:
        options = {name: bool(value) for name, value in options.items()}
        return self._connection.table("POST", "/query", self._recipe | options)

    def _dataset(self, chunks: Any) -> "xr.Dataset":
        dataset = table_as_dataset(self._connection.table("POST", "/query/dataset", self._recipe))
        if chunks is None:
            return dataset
        return dataset.chunk(checked_chunks(chunks, {str(d): n for d, n in dataset.sizes.items()}))

    def _cells_of(self, names: list[str]) -> pd.DataFrame:
        body = {"query": self._recipe, "series": names}
        return self._connection.table("POST", "/query/pair", body).to_pandas()

    def _witness(self, span: slice) -> tuple[pd.DataFrame, int]:
        steps = self._recipe["steps"]
        place = max(place for place, step in enumerate(steps) if "cooccurrences" in step)
        log = self._recipe | {"steps": [*steps[:place], {"sel": {"time": span}}]}
        within = Duration.parse(steps[place]["cooccurrences"]["within"], zero=True).nominal
        return to_frame(self._connection.table("POST", "/query", log)), within


def described(cube: "RemoteCube", recipe: dict[str, Any]) -> Any:
    """The query, once the service has checked its last call."""
    answer = cube._connection.call("POST", "/query/describe", recipe)
    return _remote_kind(answer["kind"])(cube, recipe, answer["description"])


@functools.cache
def _remote_kind(name: str) -> type[RemoteQuery]:
    local = next(kind for kind in Query.__subclasses__() if kind.__name__ == name)
    steps = {step: _as_step(getattr(local, step)) for step in STEPS if hasattr(local, step)}
    return type(name, (RemoteQuery, local), steps | {"__doc__": local.__doc__})


def _as_step(method: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(method)

    @functools.wraps(method)
    def step(self: RemoteQuery, /, *positional: Any, **named: Any) -> Any:
        arguments = dict(zip(list(signature.parameters)[1:], positional, strict=False)) | named
        steps = [*self._recipe.get("steps", []), {method.__name__: _frozen(arguments)}]
        return described(self._cube, self._recipe | {"steps": steps})

    return step


def _frozen(value: Any) -> Any:
    """A copy that the caller cannot change later, and that can be sent more than once."""
    if isinstance(value, dict):
        return {key: _frozen(item) for key, item in value.items()}
    return list(value) if is_list(value) and not isinstance(value, tuple) else value
