"""The backend of a cube that was opened by the URL of a service."""

import json
import os
import time
import weakref
from contextlib import suppress
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, NoReturn

import httpx
import pandas as pd
import pyarrow as pa

from streamcube.backends.encoding import (
    ARROW,
    TYPED_JSON,
    decode,
    encode,
    from_stream,
    table_as_dataset,
)
from streamcube.backends.hosts import is_loopback
from streamcube.backends.protocol import Operation, P, Read, Submitted, T
from streamcube.backends.uploads import events_stream, readings_stream
from streamcube.cluster.frames import to_frame
from streamcube.cluster.user_warnings import warn
from streamcube.cube.batch import Batch, EventReport, IngestReport, Tally
from streamcube.cube.calls import ArgumentError
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.schema import Schema
from streamcube.cube.specs import from_json
from streamcube.cube.sql.running import as_sql_frame
from streamcube.cube.store.events import Events
from streamcube.cube.tables import check_name
from streamcube.cube.views.dataset import checked_chunks
from streamcube.recipes import Recipe
from streamcube.rules import RuleSet

if TYPE_CHECKING:
    import xarray as xr

_LONGEST_PAUSE = 0.25
_CONNECT_SECONDS = 10


class HttpBackend:
    def __init__(self, url: str, token: str | None) -> None:
        token = os.environ.get("STREAMCUBE_TOKEN") if token is None else token
        if token and not (isinstance(token, str) and token.isascii() and token.isprintable()):
            raise StreamCubeError("A token is text of printable ASCII characters.")
        try:
            address = httpx.URL(url).copy_with(userinfo=b"", query=None, fragment=None)
        except httpx.InvalidURL as error:
            raise StreamCubeError(f"{url!r} is not the URL of a service: {error}") from None
        self.location = str(address).rstrip("/")
        self._client = httpx.Client(
            base_url=f"{self.location}/api/v1",
            headers={"Authorization": f"Bearer {token.strip()}"} if token else {},
            timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx.Limits(keepalive_expiry=2),  # less than the service's, so never stale
            trust_env=not is_loopback(address.host),  # a proxy cannot reach our loopback
        )
        self._jobs: weakref.WeakSet[_PolledJob] = weakref.WeakSet()
        try:
            self.schema, _ = self._settings()
        except BaseException:
            self._client.close()
            raise

    @property
    def engine(self) -> NoReturn:
        raise StreamCubeError(
            "A service does not do this for its clients. On its own machine, open the cube's "
            "folder and do it there; the service can keep running."
        )

    def call(self, operation: Operation[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        signature = operation.signature
        body = {
            name: value.written() if isinstance(value, Recipe | RuleSet) else value
            for name, value in signature.bind(*args, **kwargs).arguments.items()
        }
        if operation.bare:
            body = body.pop(next(iter(body))) | body
        send = self.request_table if operation.gives_table else self.request
        answer: Any = send(operation.method, operation.path, body if signature.parameters else None)
        if signature.return_annotation is pd.DataFrame:
            answer = to_frame(answer)
        elif signature.return_annotation is None:
            answer = None
        return answer

    def start(self, source: str, argument: Any) -> Recipe:
        return self._checked(Recipe(source, argument))

    def extend(self, recipe: Recipe, step: str, arguments: dict[str, Any]) -> Recipe:
        return self._checked(recipe.then(step, arguments))

    def submit(self, recipe: Recipe) -> Submitted:
        job = _PolledJob(self, self.request("POST", "/jobs", recipe.written()))
        self._jobs.add(job)
        return job

    def dataset(self, recipe: Recipe, chunks: Any) -> "xr.Dataset":
        whole = table_as_dataset(self.request_table("POST", "/query/dataset", recipe.written()))
        if chunks is None:
            return whole
        chunks = checked_chunks(chunks, {str(dim): n for dim, n in whole.sizes.items()})
        return whole.chunk(chunks).assign_coords(whole.coords)  # groupby needs these in memory

    def sql(self, text: str) -> pd.DataFrame:
        rows = self.request_table("POST", "/sql", {"sql": text})
        return as_sql_frame(rows, self.schema.timezone)

    def ingest(self, read: Read[Batch], repeats: str | None, about: str) -> IngestReport:
        tally, (schema, most_bytes) = Tally(), self._settings()
        body = readings_stream(read(schema, tally, _unreported), tally, most_bytes)
        sent = self._upload("/batches", body, tally, {"repeats": repeats} if repeats else {})
        return IngestReport.of(sent["accepted"], tally, sent["replaced"])

    def ingest_events(self, read: Read[Events], name: str, about: str) -> IngestReport:
        check_name(name, "An event log")
        tally, (schema, most_bytes) = Tally(), self._settings()
        body = events_stream(read(schema, tally, _unreported), most_bytes)
        options = {"name": name, "time": "time", "stream": "stream", "item": "item"}
        return EventReport.of(self._upload("/events", body, tally, options)["accepted"], tally)

    def close(self) -> None:
        for job in list(self._jobs):
            with suppress(StreamCubeError):
                job.cancel()
        self._client.close()

    def request(self, method: str, path: str, body: Any = None, **request: Any) -> dict[str, Any]:
        answer = decode(self._send(method, path, body, TYPED_JSON, **request).json())
        warn(answer.pop("warnings", []))
        return answer

    def request_table(self, method: str, path: str, body: Any = None) -> pa.Table:
        table, warnings = from_stream(self._send(method, path, body, ARROW).content)
        warn(warnings)
        return table

    def _send(
        self, method: str, path: str, body: Any, accept: str, **request: Any
    ) -> httpx.Response:
        if self._client.is_closed:
            raise StreamCubeError(f"The cube {self.location} is closed. Open it again.")
        headers = {"Accept": accept, "Content-Type": ARROW if body is None else "application/json"}
        if body is not None:
            request["content"] = json.dumps(encode(body))
        try:
            response = self._client.request(method, path, headers=headers, **request)
        except httpx.HTTPError as error:
            raise StreamCubeError(
                f"Cannot reach a service at {self.location} ({error}). "
                "Check the address, and that `streamcube serve` is running there."
            ) from None
        if not response.is_success or response.headers.get("Content-Type") != accept:
            raise self._refusal(response)
        return response

    def _refusal(self, response: httpx.Response) -> StreamCubeError:
        """The error that the service caught."""
        try:
            answer = response.json()
            kind = ArgumentError if answer.get("kind") == "argument" else StreamCubeError
            return kind(answer["error"])
        except (ValueError, KeyError, AttributeError):
            return StreamCubeError(
                f"{self.location} does not answer as a streamcube service "
                f"(status {response.status_code}). Check the address."
            )

    def _settings(self) -> tuple[Schema, int]:
        """The schema as it is now, since anyone may add an attribute; and the largest upload."""
        about = self.request("GET", "/schema")
        schema = Schema.checked(**{each.name: about[each.name] for each in fields(Schema)})
        return schema, about["max_upload_bytes"]

    def _checked(self, recipe: Recipe) -> Recipe:
        answer = self.request("POST", "/query/describe", recipe.written())
        return replace(recipe, spec=from_json(answer["spec"]))

    def _upload(self, path: str, body: bytes, tally: Tally, options: dict[str, str]) -> Any:
        """Adds the service's own rejections to `tally`, and returns its report."""
        report = self.request("POST", path, content=body, params=options)
        tally.reasons.update(report["reasons"])
        for note in report["notes"]:
            tally.note(note)
        return report


class _PolledJob:
    def __init__(self, backend: HttpBackend, state: dict[str, Any]) -> None:
        self._backend, self._path, self._last = backend, f"/jobs/{state['id']}", state
        self._rows: pa.Table | None = None

    def state(self) -> dict[str, Any]:
        if self._last["status"] == "running":
            self._last = self._backend.request("GET", self._path)
        return self._last

    def wait(self, seconds: float) -> None:
        deadline, pause = time.monotonic() + seconds, 0.005
        while self.state()["status"] == "running" and time.monotonic() < deadline:
            time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))

    def result(self) -> pa.Table:
        if self._rows is None:
            self._rows = self._backend.request_table("GET", f"{self._path}/result")
        return self._rows

    def cancel(self) -> None:
        if self._last["status"] == "running":
            self._last = self._backend.request("DELETE", self._path)


def _unreported(share: float) -> None:
    """A client's reading is no job of the cube's, so nothing follows its progress."""
