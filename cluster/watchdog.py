"""Calls to a Dask scheduler that give up. The client's own would wait for a frozen one for good."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from typing import Any, TypeVar

from streamcube.cube.errors import StreamCubeError

T = TypeVar("T")
POLL_SECONDS = 0.1
SILENT_SECONDS = 30.0
UNSTAFFED_SECONDS = 120.0
_ASKING_SECONDS = 1.0


class ClusterLost(StreamCubeError):
    def __init__(self, reason: str) -> None:
        super().__init__(
            f"The Dask cluster could not finish the job: {reason}. Check it and retry."
        )


def begin(client: Any, call: Callable[[], Awaitable[T]]) -> Future[T]:
    """Start one of the client's coroutines on its own thread."""

    async def awaited() -> T:
        return await call()

    try:
        loop = client.loop.asyncio_loop
        if loop.is_running():
            return asyncio.run_coroutine_threadsafe(awaited(), loop)
    except RuntimeError:  # the loop has been closed
        pass
    raise ClusterLost("the connection to the scheduler was lost")


class Watchdog:
    """Raises from `check` once the scheduler is gone, silent, or has long had no workers."""

    def __init__(self, client: Any, each_second: Callable[[], None]) -> None:
        self._client, self._each_second = client, each_second
        self._checked = time.monotonic()
        self._silent = self._unstaffed = 0.0
        self._question: Future[dict[str, int]] | None = None

    def check(self) -> None:
        if self._client.status != "running":
            raise ClusterLost("the connection to the scheduler was lost")
        if time.monotonic() - self._checked < _ASKING_SECONDS:
            return
        # Checks are counted, not timed: a process that was suspended has not been kept waiting.
        self._checked = time.monotonic()
        self._each_second()
        self._silent += _ASKING_SECONDS
        self._unstaffed += _ASKING_SECONDS
        if self._question is None or self._question.done():
            self._note_answer()
            self._question = begin(self._client, lambda: self._client.scheduler.ncores())
        if self._silent > SILENT_SECONDS:
            self._question.cancel()
            raise ClusterLost(f"its scheduler has not answered for {SILENT_SECONDS:g} seconds")
        if self._unstaffed > UNSTAFFED_SECONDS:
            raise ClusterLost(f"it has had no workers for {UNSTAFFED_SECONDS:g} seconds")

    def result(self, answer: Future[T], on_idle: Callable[[], None]) -> T:
        try:
            while not wait([answer], POLL_SECONDS).done:
                self.check()
                on_idle()
            return answer.result()
        finally:
            with suppress(RuntimeError):
                answer.cancel()

    def _note_answer(self) -> None:
        with suppress(Exception, CancelledError):  # a failure is no answer
            if self._question is not None:
                if self._question.result():
                    self._unstaffed = 0.0
                self._silent = 0.0
