"""A query that runs in the background of a service."""

import time
from typing import Any

import pandas as pd

from streamcube.cluster.engine import to_frame
from streamcube.cluster.jobs import Job, patience_of
from streamcube.remote.connection import Connection

_LONGEST_PAUSE = 0.25


class RemoteJob(Job):
    def __init__(self, connection: Connection, state: dict[str, Any]) -> None:
        self._connection = connection
        self._path = f"/jobs/{state['id']}"
        self._last = state
        self._frame = None

    @property
    def status(self) -> str:
        return self._state()["status"]

    @property
    def progress(self) -> float:
        return self._state()["progress"]

    @property
    def stats(self) -> dict[str, Any]:
        return self._state()["stats"]

    def result(self, timeout: float | None = None) -> pd.DataFrame:
        deadline, pause = time.monotonic() + patience_of(timeout), 0.005
        while self.status == "running":
            if time.monotonic() >= deadline:
                raise TimeoutError(f"The job is still running after {timeout} seconds.")
            time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
        if self._frame is None:
            self._frame = to_frame(self._connection.table("GET", f"{self._path}/result"))
        return self._frame

    def cancel(self) -> None:
        if self._last["status"] == "running":
            self._last = self._connection.call("DELETE", self._path)

    def __repr__(self) -> str:
        return f"<Job {self.status}, {self._last['progress']:.0%}>"

    def _state(self) -> dict[str, Any]:
        if self._last["status"] == "running":
            self._last = self._connection.call("GET", self._path)
        return self._last
