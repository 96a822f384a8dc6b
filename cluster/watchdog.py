"""Gives up on a Dask scheduler that is lost or frozen, for which a client would wait for good."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.threads import in_thread

T = TypeVar("T")
POLL_SECONDS = 0.1
SILENT_SECONDS = 30.0
UNSTAFFED_SECONDS = 120.0
_ASKING_SECONDS = 1.0


class ClusterLost(StreamCubeError):
    def __init__(self, reason: str = "the connection to the scheduler was lost") -> None:
        super().__init__(
            f"The Dask cluster could not finish the job: {reason}. Check it and retry."
        )


def watched_result(
    client: Any, answer: Future[T], each_poll: Callable[[], None], each_second: Callable[[], None]
) -> T:
    """Wait for `answer`, unless the scheduler is gone, is silent, or has long had no workers."""
    asked, silent, unstaffed = time.monotonic(), 0.0, 0.0
    threads: Future[dict[str, int]] | None = None
    while not wait([answer], POLL_SECONDS).done:
        if client.status != "running":
            raise ClusterLost
        each_poll()
        if time.monotonic() - asked < _ASKING_SECONDS:
            continue
        # Rounds are counted, not timed: a process that was suspended has not been kept waiting.
        asked, silent = time.monotonic(), silent + _ASKING_SECONDS
        unstaffed += _ASKING_SECONDS
        each_second()
        if threads is None or threads.done():
            if threads is not None and threads.exception() is None:
                silent, unstaffed = 0.0, 0.0 if threads.result() else unstaffed
            threads = in_thread(client.nthreads)
        if silent > SILENT_SECONDS:
            raise ClusterLost(f"its scheduler has not answered for {SILENT_SECONDS:g} seconds")
        if unstaffed > UNSTAFFED_SECONDS:
            raise ClusterLost(f"it has had no workers for {UNSTAFFED_SECONDS:g} seconds")
    if answer.exception() and client.status != "running":
        raise ClusterLost
    return answer.result()
