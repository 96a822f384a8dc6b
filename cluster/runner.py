"""Runs one job's tasks in place, on threads or on Dask, with progress and cancellation."""

import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from streamcube.cluster.packing import packed, unpacked
from streamcube.cluster.watchdog import POLL_SECONDS, ClusterLost, watched_result
from streamcube.cluster.workers import Workers
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.machine import cores
from streamcube.cube.store.files import Workspace
from streamcube.cube.store.scratch import scratch_space
from streamcube.cube.store.store import Session, Store
from streamcube.cube.tasks import grouped
from streamcube.cube.threads import in_thread, is_exiting, setting

T = TypeVar("T")
Watcher = Callable[[str, float], None]

_LEAST_WORK_TO_SHARE = 500_000_000
"""Dask takes half a second to start, and makes jobs of under a second up to 1.6 times as long."""
_LEAST_WORK_TO_QUEUE = 2_000_000
_LEAST_WORK_FOR_THREADS = 1_000_000
_BYTES_PER_MESSAGE = 1 << 21
_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


class Cancelled(BaseException):
    """Unwinds a job; no handler for errors may take it for one."""


def watching(watcher: Watcher) -> AbstractContextManager[Watcher]:
    """Jobs begun in this block tell `watcher` each step's name and how far it has come."""
    return setting(_watcher, watcher)


class Runner:
    """The `Executor` of one job."""

    def __init__(self, workers: Workers, *, in_background: bool = False) -> None:
        """A job `in_background` always uses the cluster, and is cancelled when the program ends."""
        self.progress = 0.0
        self.tasks = 0
        self.cancelled = threading.Event()
        self._workers = workers
        self._in_background = in_background
        self._always_on_cluster = in_background or not workers.is_embedded
        self._watcher = None if in_background else _watcher.get()  # it outlives its caller
        self._workspace: Workspace | None = None

    def reading(self, store: Store) -> AbstractContextManager[Session]:
        return self._within(store.reading(self))

    def writing(self, store: Store) -> AbstractContextManager[Session]:
        return self._within(store.writing(self))

    @contextmanager
    def _within(self, opening: AbstractContextManager[Session]) -> Iterator[Session]:
        """Its tasks can use the session's scratch space, if the cube's folder can be written."""
        with opening as session:
            self._workspace = session.workspace if session.workspace.lease else None
            try:
                yield session
            finally:
                self._workspace = None

    def report(self, label: str, done: float) -> None:
        if self.cancelled.is_set() or (self._in_background and is_exiting()):
            raise Cancelled
        if self._watcher is not None:
            self._watcher(label, done)

    def keeps_here(self, work: int) -> bool:
        least = _LEAST_WORK_TO_QUEUE if self._workers.are_shared else _LEAST_WORK_TO_SHARE
        return not self._always_on_cluster and work < least

    def run(
        self, tasks: Sequence[Callable[[], T]], label: str, *, work: int, share: float = 1.0
    ) -> list[T]:
        if not tasks:
            return []
        before = self.progress

        def advance(done: int) -> None:
            self.progress = before + (0.99 - before) * share * done / len(tasks)
            self.report(label, done / len(tasks))

        advance(0)
        self.tasks += len(tasks)
        if self._always_on_cluster or (len(tasks) > 1 and not self.keeps_here(work)):
            space = scratch_space(self._workspace) if self._workspace else nullcontext()
            with _ONE_BLAS_THREAD, space as scratch:
                return self._on_cluster(packed(tasks, scratch), label, advance)
        if len(tasks) > 1 and work >= _LEAST_WORK_FOR_THREADS:
            with _ONE_BLAS_THREAD:
                return _on_threads(tasks, advance)
        results = []
        for task in tasks:
            results.append(task())
            advance(len(results))
        return results

    def _on_cluster(
        self, tasks: Iterable[bytes], label: str, advance: Callable[[int], None]
    ) -> list[Any]:
        client = self._workers.client()
        name = f"streamcube_{label.lower().replace(' ', '_')}-{uuid.uuid4().hex}"
        futures, results = _submit(client, tasks, name), dict[int, Any]()
        try:
            fetching = in_thread(partial(_fetch, client, futures, results))
            watched_result(
                client, fetching, lambda: advance(len(results)), self._workers.replace_dead
            )
        except BaseException:
            for future in futures:
                future.release()  # which cancels it, and unlike `cancel` waits for no answer
            raise
        advance(len(results))
        return [results[place] for place in range(len(futures))]


def _on_threads(tasks: Sequence[Callable[[], T]], advance: Callable[[int], None]) -> list[T]:
    """Run work that is too small to be worth handing to a scheduler."""
    pool, results = ThreadPoolExecutor(min(len(tasks), cores())), []
    try:
        for future in [pool.submit(task) for task in tasks]:
            results.append(future.result())
            advance(len(results))
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def _submit(client: Any, tasks: Iterable[bytes], name: str) -> list[Any]:
    """Send tasks in few messages, and pickled, which spares the scheduler repacking them."""
    futures: list[Any] = []
    for batch in grouped(tasks, len, _BYTES_PER_MESSAGE):
        keys = [f"{name}-{len(futures) + place}" for place in range(len(batch))]
        try:
            futures += client.map(_attempt, batch, key=keys, pure=False)
        except Exception:
            if client.status == "running":
                raise
            raise ClusterLost from None
    return futures


def _fetch(client: Any, futures: list[Any], results: dict[int, Any]) -> None:
    """Move results from the workers to `results`, in batches as their tasks end."""
    while pending := {n: future for n, future in enumerate(futures) if n not in results}:
        _wait_briefly(pending.values())
        if done := {n: future for n, future in pending.items() if future.done()}:
            results.update(zip(done, _outcomes(client, list(done.values())), strict=True))
            _release_soon(client, list(done.values()))


def _wait_briefly(futures: Iterable[Any]) -> None:
    """Wait a moment for all to end. Not `distributed.wait`, which needs Dask's default client."""
    deadline = time.monotonic() + POLL_SECONDS
    with suppress(TimeoutError):
        for future in futures:
            if not future.done():
                future.exception(timeout=max(0.001, deadline - time.monotonic()))


def _release_soon(client: Any, futures: list[Any]) -> None:
    """Free results a moment later: a client pauses after each message, which delays the next."""

    def release() -> None:
        for future in futures:
            future.release()

    client.loop.add_callback(client.loop.call_later, POLL_SECONDS / 2, release)


def _attempt(pickled: bytes) -> tuple[Any, Exception | None]:
    """Run a task. Expected errors travel as values, so that Dask does not log them as crashes."""
    try:
        return unpacked(pickled)(), None
    except (StreamCubeError, OSError) as error:
        return None, error


def _outcomes(client: Any, futures: list[Any]) -> list[Any]:
    """Gather the results of ended tasks. One is computed again if its worker has died."""
    from distributed import KilledWorker

    try:
        attempts = client.gather(futures)
    except KilledWorker:
        raise ClusterLost("one task killed several workers, perhaps for lack of memory") from None
    except (CancelledError, OSError) as lost:
        raise ClusterLost(f"a task was lost ({lost})") from None
    for _, error in attempts:
        if error is not None:
            raise error
    return [result for result, _ in attempts]


class _BlasLimit:
    """Threaded workers in this process each get one BLAS thread, while any job uses them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._limits: Any = None

    @cached_property
    def _libraries(self) -> ThreadpoolController:
        """Finding them takes milliseconds. Tasks use only NumPy's, which is loaded by now."""
        return ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._limits = self._libraries.limit(limits=1, user_api="blas")

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._limits.restore_original_limits()


_ONE_BLAS_THREAD = _BlasLimit()
