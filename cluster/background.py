"""Keeps a cube current while a service runs, with a thread for each item of work that is due."""

import logging
import re
import threading
import time
from collections import Counter
from dataclasses import dataclass

from streamcube.cluster.engine import Engine
from streamcube.cluster.rules.restarts import Restart
from streamcube.cluster.runner import Cancelled, Runner
from streamcube.cluster.work_queue import Key, WorkItem, WorkQueue
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.machine import give_back_memory

_LOOK_SECONDS = 0.2
_STOP_SECONDS = 1.5
_SLOW_SECONDS = 1.0
_LARGE_SECONDS = 0.25
_MOST_AT_ONCE = 8
_MOST_SLOW_AT_ONCE = 4
"""Both for each kind of work."""
_log = logging.getLogger("streamcube")


def keep_current(engine: Engine, stop: threading.Event) -> None:
    """Run what falls due until `stop` is set. Problems go to the `streamcube` logger."""
    engine.workers.are_shared = True
    threads = _Threads(engine)
    try:
        while not stop.is_set():
            threads.start_due()
            stop.wait(_LOOK_SECONDS)
    finally:
        threads.stop()


@dataclass(frozen=True)
class _Run:
    thread: threading.Thread
    runner: Runner
    is_slow: bool


class _Threads:
    """Gives each item a thread. Those that were slow last time leave room for the others."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._queue = engine, WorkQueue(engine, Restart.of(engine.store))
        self._running: dict[Key, _Run] = {}
        self._began: dict[Key, float] = {}
        self._seconds: dict[Key, float] = {}
        self._problems: dict[Key | None, list[str]] = {}

    def start_due(self) -> None:
        self._running = {key: run for key, run in self._running.items() if run.thread.is_alive()}
        try:
            due = self._queue.due(self._running)
            for item in sorted(due, key=lambda item: self._began.get(item.key, 0)):
                self._start_if_room(item)
        except Exception as error:  # the service must outlive whatever goes wrong here
            self._log_problems(None, [_described(error)], error)
        else:
            self._log_problems(None, [])

    def stop(self) -> None:
        """A step that cannot be interrupted is left to end by itself."""
        for run in self._running.values():
            run.runner.cancelled.set()
        deadline = time.monotonic() + _STOP_SECONDS
        for run in self._running.values():
            run.thread.join(max(0, deadline - time.monotonic()))

    def _start_if_room(self, item: WorkItem) -> None:
        is_slow = self._seconds.get(item.key, 0) > _SLOW_SECONDS
        alike = Counter(r.is_slow for key, r in self._running.items() if key[0] == item.key[0])
        if alike.total() >= _MOST_AT_ONCE or (is_slow and alike[True] >= _MOST_SLOW_AT_ONCE):
            return
        runner, name = Runner(self._engine.workers), f"streamcube-{item.key[0]}"
        thread = threading.Thread(target=self._do, args=(item, runner), name=name, daemon=True)
        self._began[item.key] = time.monotonic()
        thread.start()
        self._running[item.key] = _Run(thread, runner, is_slow)

    def _do(self, item: WorkItem, runner: Runner) -> None:
        import dask

        try:
            # On the cluster, tasks of work that was quick last time go ahead of slower ones.
            with dask.annotate(priority=-int(self._seconds.get(item.key, 0) / _SLOW_SECONDS)):
                self._log_problems(item.key, item.work(runner))
        except Cancelled:
            pass
        except BaseException as error:  # even an action that calls sys.exit()
            self._queue.postpone(item.key)
            if not runner.cancelled.is_set():
                self._log_problems(item.key, [_described(error)], error)
        self._seconds[item.key] = seconds = time.monotonic() - self._began[item.key]
        if seconds > _LARGE_SECONDS:
            give_back_memory()

    def _log_problems(
        self, key: Key | None, problems: list[str], error: BaseException | None = None
    ) -> None:
        """A problem that lasts is logged once, though its figures may change."""
        gists = [re.sub(r"\d+", "", problem) for problem in problems]
        trace = None if isinstance(error, StreamCubeError) else error
        for problem, gist in zip(problems, gists, strict=True):
            if gist not in self._problems.get(key, []):
                _log.warning(problem, exc_info=trace)
        self._problems[key] = gists


def _described(error: BaseException) -> str:
    if isinstance(error, StreamCubeError):
        return str(error)
    return f"Keeping the cube current failed, and will be tried again: {error!r}"
