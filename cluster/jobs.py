"""Runs a query in a thread of its own, so that it can be followed and cancelled."""

import threading
import time
from collections.abc import Callable
from typing import Any

import pandas as pd

from streamcube.cluster.runner import Cancelled, Runner
from streamcube.cluster.user_warnings import warn
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.plan import Plan


class BackgroundQuery:
    def __init__(self, runner: Runner, work: Callable[[], tuple[pd.DataFrame, Plan]]) -> None:
        self._runner = runner
        self._lock = threading.Lock()
        self.status = "running"
        self._began, self._ended = time.monotonic(), 0.0
        self._frame: pd.DataFrame | None = None
        self._error: BaseException | None = None
        self._stats: dict[str, Any] = {}
        self._warnings: list[str] = []
        # No daemon: a thread that exit cuts off inside compiled code aborts the process.
        self._thread = threading.Thread(target=self._run, args=(work,), daemon=False)
        self._thread.start()

    def state(self) -> dict[str, Any]:
        """Its `status`, `progress` and `stats`."""
        status, seconds = self.status, (self._ended or time.monotonic()) - self._began
        return {
            "status": status,
            "progress": 1.0 if status == "finished" else self._runner.progress,
            "stats": {"tasks": self._runner.tasks, "seconds": seconds, **self._stats},
        }

    def wait(self, seconds: float) -> None:
        self._thread.join(seconds if seconds < threading.TIMEOUT_MAX else None)

    def result(self) -> pd.DataFrame:
        """Once it has ended: its rows, or its error."""
        if self.status == "cancelled":
            raise StreamCubeError("The job was cancelled. Submit it again to get its result.")
        if self._error is not None:
            raise self._error
        warn(self._warnings)
        return self._frame

    def cancel(self) -> None:
        """Stop the job, unless it has ended. Tasks that are under way are abandoned."""
        with self._lock:
            if self.status == "running":
                self.status = "cancelled"
                self._runner.cancelled.set()
        self._thread.join()

    def _run(self, work: Callable[[], tuple[pd.DataFrame, Plan]]) -> None:
        try:
            self._frame, plan = work()
            self._stats, self._warnings = {"rows": len(self._frame), **plan.stats}, plan.warnings
        except Cancelled:
            self.status = "cancelled"
        except Exception as error:
            self._error = error
        self._ended = time.monotonic()
        with self._lock:
            if self.status == "running":
                self.status = "finished" if self._error is None else "failed"
            else:  # it was cancelled, perhaps too late to stop, and no one can ask for its rows
                self._frame = None
