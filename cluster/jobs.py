"""A query that runs in the background."""

import concurrent.futures.thread  # noqa: F401 (its exit hook must precede ours; see below)
import math
import threading
import time
from collections.abc import Callable
from typing import Any

import pandas as pd

from streamcube.cluster.runner import Cancelled, Runner
from streamcube.cluster.user_warnings import warn
from streamcube.cube.arguments import number
from streamcube.cube.calls import Checked
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.plan import Plan

_running: set["Job"] = set()


class Job(Checked):
    """A query that runs in the background, from `submit()`."""

    def __init__(self, runner: Runner, work: Callable[[], tuple[pd.DataFrame, Plan]]) -> None:
        self._runner = runner
        self._lock = threading.Lock()
        self._status = "running"
        self._began, self._ended = time.monotonic(), 0.0
        self._frame: pd.DataFrame | None = None
        self._error: BaseException | None = None
        self._stats: dict[str, Any] = {}
        self._warnings: list[str] = []
        self._thread = threading.Thread(target=self._run, args=(work,), daemon=True)
        _running.add(self)
        self._thread.start()

    @property
    def status(self) -> str:
        """One of "running", "finished", "failed" and "cancelled"."""
        return self._status

    @property
    def progress(self) -> float:
        """From 0 to 1. It never falls."""
        return 1.0 if self._status == "finished" else self._runner.progress

    @property
    def stats(self) -> dict[str, Any]:
        """Tasks and seconds so far; once finished, also rows and the query's own measures."""
        return {
            "tasks": self._runner.tasks,
            "seconds": (self._ended or time.monotonic()) - self._began,
            **self._stats,
        }

    def result(self, timeout: float | None = None) -> pd.DataFrame:
        """Wait for its frame, or raise its error. After `timeout` seconds, raise TimeoutError."""
        seconds = patience_of(timeout)
        self._thread.join(seconds if seconds < threading.TIMEOUT_MAX else None)
        if self._status == "running":
            raise TimeoutError(f"The job is still running after {timeout} seconds.")
        if self._status == "cancelled":
            raise StreamCubeError("The job was cancelled. Submit it again to get its result.")
        if self._error is not None:
            raise self._error
        warn(self._warnings)
        return self._frame

    def cancel(self) -> None:
        """Stop the job, unless it has ended. Tasks that are under way are abandoned."""
        with self._lock:
            if self._status == "running":
                self._status = "cancelled"
                self._runner.cancelled.set()
        self._thread.join()

    def __repr__(self) -> str:
        return f"<Job {self._status}, {self.progress:.0%}>"

    def _run(self, work: Callable[[], tuple[pd.DataFrame, Plan]]) -> None:
        try:
            self._frame, plan = work()
            self._stats, self._warnings = {"rows": len(self._frame), **plan.stats}, plan.warnings
        except (Exception, Cancelled) as error:
            self._error = error
        self._ended = time.monotonic()
        _running.discard(self)
        with self._lock:
            if self._status == "running":
                self._status = "finished" if self._error is None else "failed"
            else:  # it was cancelled too late to stop, and no one can ask for its rows
                self._frame = None


def patience_of(timeout: object) -> float:
    return math.inf if timeout is None else number("timeout", timeout)


def _cancel_running() -> None:
    for job in _running.copy():
        job.cancel()


# A thread that exit cuts off inside compiled code aborts the process. `atexit` is too late to stop
# it: by then the thread pools that Dask needs have been shut down, by an earlier hook of this kind.
threading._register_atexit(_cancel_running)  # type: ignore[attr-defined]
