"""Runs a query in a thread of its own, so that it can be followed and cancelled."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

import pyarrow as pa

from streamcube.cluster.runner import Cancelled, Runner
from streamcube.cluster.user_warnings import warn
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.plan import Plan


class BackgroundQuery:
    def __init__(self, runner: Runner, work: Callable[[], tuple[pa.Table, Plan]]) -> None:
        self._runner, self._rows = runner, Future[pa.Table]()
        self._began, self.ended = time.monotonic(), 0.0
        self._stats: dict[str, Any] = {}
        self._warnings: list[str] = []
        # No daemon: a thread that exit cuts off inside compiled code aborts the process.
        self._thread = threading.Thread(target=self._run, args=(work,), daemon=False)
        self._thread.start()

    @property
    def status(self) -> str:
        if not self._rows.done():
            return "running"
        if self._rows.cancelled():
            return "cancelled"
        return "finished" if self._rows.exception() is None else "failed"

    @property
    def bytes_held(self) -> int:
        return self._rows.result().get_total_buffer_size() if self.status == "finished" else 0

    def state(self) -> dict[str, Any]:
        """Its `status`, `progress` and `stats`."""
        status, seconds = self.status, (self.ended or time.monotonic()) - self._began
        return {
            "status": status,
            "progress": 1.0 if status == "finished" else self._runner.progress,
            "stats": {"tasks": self._runner.tasks, "seconds": seconds, **self._stats},
        }

    def wait(self, seconds: float) -> None:
        self._thread.join(seconds if seconds < threading.TIMEOUT_MAX else None)

    def result(self) -> pa.Table:
        """Once it has ended: its rows, or its error."""
        if self._rows.cancelled():
            raise StreamCubeError("The job was cancelled. Submit it again to get its result.")
        warn(self._warnings)
        return self._rows.result()

    def cancel(self) -> None:
        """Stop the job, unless it has ended. Tasks that are under way are abandoned."""
        if self._rows.cancel():
            self._runner.cancelled.set()
        self._thread.join()

    def _run(self, work: Callable[[], tuple[pa.Table, Plan]]) -> None:
        with suppress(InvalidStateError):  # it was cancelled too late to stop
            try:
                rows, plan = work()
                self._stats, self._warnings = {"rows": len(rows), **plan.stats}, plan.warnings
                self._rows.set_result(rows)
            except Cancelled:
                self._rows.cancel()
            except Exception as error:
                self._rows.set_exception(error)
        self.ended = time.monotonic()
