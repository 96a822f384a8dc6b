"""A cube that a service holds."""

import weakref
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import fields
from typing import Any

import pandas as pd
import pyarrow as pa

from streamcube.cluster.engine import to_frame
from streamcube.cube.arguments import is_list, listed
from streamcube.cube.batch import Batch, EventReport, IngestReport, Tally
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.schema import Schema
from streamcube.cube.sql.running import as_sql_frame
from streamcube.cube.tables import check_name
from streamcube.cubes import Cube
from streamcube.readers.events import read_event_batches
from streamcube.readers.readings import read_readings
from streamcube.remote.connection import Connection
from streamcube.remote.jobs import RemoteJob
from streamcube.remote.queries import RemoteQuery, described
from streamcube.remote.uploads import events_stream, readings_stream
from streamcube.rules import RuleSet, refuse_source


def _schema_in(about: dict[str, Any]) -> Schema:
    return Schema.checked(**{each.name: about[each.name] for each in fields(Schema)})


class RemoteCube(Cube):
    def __init__(self, url: str, token: str | None) -> None:
        self._connection = Connection(url, token)
        self._location = self._connection.url
        self._jobs: weakref.WeakSet[RemoteJob] = weakref.WeakSet()
        try:
            about = self._connection.call("GET", "/schema")
        except BaseException:
            self._connection.close()
            raise
        self._last_schema = _schema_in(about)
        self._most_bytes = about["max_upload_bytes"]

    @property
    def _schema(self) -> Schema:
        return self._last_schema

    def _current_schema(self) -> Schema:
        """Anyone may have added an attribute, or changed a setting, since the cube was opened."""
        self._last_schema = _schema_in(self._connection.call("GET", "/schema"))
        return self._last_schema

    def ingest(self, data: Any, **options: Any) -> IngestReport:
        tally = Tally()
        batches = read_readings(data, self._current_schema(), tally, options)
        return self._ingest_batches(batches, tally, options.get("repeats"), "upload")

    def _ingest_batches(
        self, batches: Iterable[Batch], tally: Tally, repeats: str | None, about: str
    ) -> IngestReport:
        body = readings_stream(batches, tally, self._most_bytes)
        sent = self._upload("/batches", body, tally, **{"repeats": repeats} if repeats else {})
        return IngestReport.of(sent["accepted"], tally, sent["replaced"])

    def ingest_events(
        self, name: str, data: Any, *, time: Any = None, stream: str, item: str, **options: Any
    ) -> IngestReport:
        check_name(name, "An event log")
        tally, options = Tally(), options | {"time": time, "stream": stream, "item": item}
        batches = read_event_batches(data, self._schema.zone, tally, options, lambda share: None)
        body = events_stream(batches, self._most_bytes)
        sent = self._upload(
            "/events", body, tally, name=name, time="time", stream="stream", item="item"
        )
        return EventReport.of(sent["accepted"], tally)

    def _upload(self, path: str, body: bytes, tally: Tally, **params: str) -> dict[str, Any]:
        """Adds the service's own rejections to `tally`, and returns its report."""
        report = self._connection.call("POST", path, content=body, params=params)
        tally.reasons.update(report["reasons"])
        for note in report["notes"]:
            tally.note(note)
        return report

    def declare(
        self,
        measure: str,
        *,
        kind: str | None = None,
        unit: str | None = None,
        rollover: float | None = None,
    ) -> None:
        body = {"measure": measure, "kind": kind, "unit": unit, "rollover": rollover}
        self._connection.call("POST", "/declare", body)

    def _alter(self, changes: dict[str, Any]) -> None:
        self._connection.call("POST", "/alter", changes)
        self._current_schema()

    def _relabel(self, view: Any, labels: dict[str, Any]) -> int:
        body = {"query": view._recipe, "labels": labels}
        return self._connection.call("POST", "/relabel", body)["relabelled"]

    def rename(self, old: str, new: str) -> None:
        self._connection.call("POST", "/rename", {"old": old, "new": new})

    def _set_attributes(self, table: pa.Table, about: str) -> int:
        answer = self._connection.call("POST", "/attributes", {"table": table.to_pydict()})
        self._current_schema()
        return answer["changed"]

    def events(self, name: str) -> Any:
        return described(self, {"events": name})

    def __getitem__(self, measures: str | list[str]) -> Any:
        names = list(measures) if is_list(measures) else [measures]
        return described(self, {"measures": names})

    def __contains__(self, measure: object) -> bool:
        return measure in self._connection.call("GET", "/schema")["measures"]

    def sel(self, /, time: Any = None, exclude: Any = None, **labels: Any) -> Any:
        return described(self, {"measures": None}).sel(time, exclude, **labels)

    def sql(self, text: str) -> pd.DataFrame:
        rows = self._connection.table("POST", "/sql", {"sql": text})
        return as_sql_frame(rows, self._schema.timezone)

    def _query(self, text: str, *, confined: bool) -> Any:
        return described(self, {"sql": text})

    def _add_rules(self, given: RuleSet) -> None:
        self._connection.call("POST", "/rules", self._as_body(given))

    def _try_rules(self, given: RuleSet) -> pd.DataFrame:
        return to_frame(self._connection.table("POST", "/rules/try", self._as_body(given)))

    def _as_body(self, given: RuleSet) -> dict[str, Any]:
        rules = {
            name: self._as_data(rule) if isinstance(rule, dict) else rule
            for name, rule in given.rules.items()
        }
        return {"rules": rules, "origin": given.origin}

    def _as_data(self, rule: dict[str, Any]) -> dict[str, Any]:
        rule = rule | {"then": listed(rule["then"])} if rule.get("then") is not None else rule
        if any(map(callable, rule.get("then") or ())):
            raise StreamCubeError(
                "A function cannot be sent to a service. Name one of the service's own actions, "
                "which `streamcube serve --webhook NAME=URL` sets up."
            )
        on = rule.get("on", "")
        if isinstance(on, RemoteQuery) and on._belongs_to(self):
            return {key: value for key, value in rule.items() if key != "on"} | on._recipe
        return rule if isinstance(on, str | dict) else refuse_source(on)

    def refresh(self) -> None:
        self._connection.call("POST", "/refresh")

    def jobs(self) -> pd.DataFrame:
        return self._connection.table("GET", "/jobs").to_pandas()

    def drop(self, name: str) -> None:
        self._connection.call("POST", "/drop", {"name": name})

    def _delete(self, view: Any) -> int:
        return self._connection.call("POST", "/delete", view._recipe)["deleted"]

    def verify(self) -> None:
        self._connection.call("POST", "/verify")

    def backup(self, path: Any) -> None:
        raise StreamCubeError(
            "A service writes no files for its clients. On its own machine, open the cube's "
            "folder and back that up; the service can keep running."
        )

    def info(self) -> dict[str, Any]:
        return self._connection.call("GET", "/info") | {"path": self._location}

    def close(self) -> None:
        for job in list(self._jobs):
            with suppress(StreamCubeError):
                job.cancel()
        self._connection.close()
