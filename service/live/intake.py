"""Takes live readings into a cube. Requests that wait together share one commit."""

import logging
import re
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from streamcube import Cube
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.executor import InPlace
from streamcube.cube.ingest import empty_tail_if_full
from streamcube.cube.limits import PastLimit
from streamcube.cube.machine import give_back_memory
from streamcube.cube.store.bucket import BucketError
from streamcube.cube.store.files import Workspace
from streamcube.cube.store.store import Session, storage_errors
from streamcube.cubes import engine_of
from streamcube.service.live import admission
from streamcube.service.live.folder import WatchedFolder
from streamcube.service.live.samples import Reason, Receipt, Samples
from streamcube.service.live.sources import Sources

MOST_QUEUED = 1_000_000
"""Samples that may wait or be in a commit. A lone request may have more."""
_LEAST_WEIGHT = 250  # so that empty requests cannot queue without end
_MOST_FULLNESS = 4
"""Of the tail, which every process holds in memory. From here on requests wait for a flush."""
_GAP_SECONDS = 0.002
_MOST_GATHERING_SECONDS = 0.05
_WARNING_SECONDS = 600
_MOST_WARNINGS = 1000
_COUNTERS = (
    "readings_accepted",
    "readings_rejected",
    "readings_replaced",
    "values_skipped",
    "requests_refused",
    "commits",
    "commit_seconds",
    "files_ingested",
    "files_failed",
)
_log = logging.getLogger("streamcube")


class Unavailable(StreamCubeError):
    """Nothing is wrong with the request, and the sender should try it again."""


@dataclass(frozen=True)
class _Request:
    samples: Samples
    outcome: Future[Receipt] = field(default_factory=Future)

    @property
    def weight(self) -> int:
        return max(len(self.samples), _LEAST_WEIGHT)


class Intake:
    """Live input to a cube: samples from requests, and files that appear in the folder `watch`."""

    def __init__(
        self,
        cube: Cube,
        *,
        watch: Path | None = None,
        watch_options: Mapping[str, Any] | None = None,
        stopping: threading.Event | None = None,
    ) -> None:
        """Once `stopping` is set, requests no longer wait for another writer."""
        self._executor = _Stoppable(stopping or threading.Event())
        self._store = engine_of(cube).store
        self._sources = Sources()
        self._lock = threading.RLock()
        self._waiting: list[_Request] = []
        self._senders = 0
        """How many requests were under way as the last commit ended."""
        self._have_all_come = threading.Condition(self._lock)
        self._queued = 0
        self._is_open = False
        self._counts = dict.fromkeys(_COUNTERS, 0.0)
        self._warned: set[str] = set()
        self._warned_at = time.monotonic()
        self._last_fault = ""
        self._writer = ThreadPoolExecutor(1, "streamcube-intake")
        self._flusher = ThreadPoolExecutor(1, "streamcube-flush")
        self._flushing: Future[Exception | None] | None = None
        self._folder = None
        if watch is not None:
            self._folder = WatchedFolder(cube, Path(watch), watch_options or {}, self.count)

    def start(self) -> None:
        self._is_open = True
        if self._folder:
            self._folder.start()

    def close(self) -> None:
        """Refuse further requests, and return once those that were taken have been answered."""
        with self._lock:
            self._is_open = False
        if self._folder:  # first, since it may hold the lock that requests wait for
            self._folder.close()
        self._writer.shutdown()
        self._flusher.shutdown()

    def stats(self) -> dict[str, float]:
        """`queued_readings` is a present level. All others are totals since the start."""
        with self._lock:
            return self._counts | {"queued_readings": float(self._queued)}

    def count(self, **amounts: float) -> None:
        with self._lock:
            for name, amount in amounts.items():
                self._counts[name] += amount

    def submit(self, samples: Samples) -> Future[Receipt]:
        """The receipt comes once the readings are durable.

        Either step may raise `Unavailable`, and the second `PastLimit`.
        """
        request = _Request(samples)
        with self._lock:
            if not self._is_open:
                raise self._refusal("The service is starting or stopping.")
            if self._queued and self._queued + request.weight > MOST_QUEUED:
                raise self._refusal("Readings arrive faster than they can be stored.")
            if not self._waiting:
                self._writer.submit(self._store_waiting)
            self._waiting.append(request)
            self._queued += request.weight
            if len(self._waiting) == self._senders:
                self._have_all_come.notify()
        return request.outcome

    def _refusal(self, why: str) -> Unavailable:
        self.count(requests_refused=1)
        return Unavailable(f"{why} Send the request again.")

    def _store_waiting(self) -> None:
        """All the requests that wait, unless they were withdrawn."""
        with self._lock:
            self._gather()
            group = [each for each in self._waiting if each.outcome.set_running_or_notify_cancel()]
            self._waiting = []
            self._queued = sum(request.weight for request in group)
        if group:
            began = time.monotonic()
            if refusal := self._lack_of_room():
                for request in group:
                    self._fail(request, refusal)
            else:
                self._handle(group)
            self.count(commit_seconds=time.monotonic() - began)

    def _gather(self) -> None:
        """Busy senders come again as soon as they are answered. Wait while they keep coming."""
        deadline, count = time.monotonic() + _MOST_GATHERING_SECONDS, 0
        while count < len(self._waiting) < self._senders and time.monotonic() < deadline:
            count = len(self._waiting)
            self._have_all_come.wait(_GAP_SECONDS)

    def _handle(self, group: list[_Request]) -> None:
        try:
            self._store_group(group)
        except Exception as error:
            for request in (each for each in group if not each.outcome.done()):
                if len(group) == 1 or self._executor.stopping.is_set():
                    self._fail(request, error)
                else:  # perhaps only one of them meets the fault, such as a limit
                    self._handle([request])

    def _store_group(self, group: list[_Request]) -> None:
        """It is no job of the engine's: it stays out of the history, and waits for no worker."""
        store = self._store
        store.check_writable()
        # It writes no file, and reads only those that its lock keeps current: so it needs no lease.
        session = Session(store.snapshot(), Workspace(store.data, ""), self._executor)
        with storage_errors(store.folder):
            outcome = admission.commit(store, session, self._sources, [r.samples for r in group])
        self.count(commits=outcome.has_changed, readings_replaced=outcome.replaced)
        self._senders = len(group) + len(self._waiting)
        for request, receipt in zip(group, outcome.receipts, strict=True):
            self._acknowledge(request, receipt)
        if store.snapshot().tail.fullness >= 1:  # a service's upkeep is too seldom for a fast feed
            self._flush()
        else:
            self._last_fault = ""

    def _lack_of_room(self) -> Exception | None:
        """Any fault but an object store's is for the commit to meet, if it is in its way."""
        with suppress(StreamCubeError):
            is_full = self._store.snapshot().tail.fullness >= _MOST_FULLNESS
            if is_full and (error := self._flush().result()):
                return error if isinstance(error.__cause__, BucketError) else None
        return None

    def _flush(self) -> Future[Exception | None]:
        """Begin one, unless one is under way. Commits go on beside it."""
        if self._flushing is None or self._flushing.done():
            self._flushing = self._flusher.submit(self._empty_tail)
        return self._flushing

    def _empty_tail(self) -> Exception | None:
        try:
            with self._store.writing(self._executor) as session:
                empty_tail_if_full(self._store, session, synopses=False)
        except Exception as error:
            self._log_fault(error, "The newest readings are stored, but could not be filed.")
            return error
        give_back_memory()
        return None

    def _acknowledge(self, request: _Request, receipt: Receipt) -> None:
        self.count(
            readings_accepted=receipt.accepted,
            readings_rejected=receipt.rejected.total(),
            values_skipped=request.samples.skipped,
        )
        for reason in receipt.rejected:
            self._warn(reason)
        self._release(request)
        request.outcome.set_result(receipt)

    def _warn(self, reason: Reason) -> None:
        if len(self._warned) >= _MOST_WARNINGS:
            if time.monotonic() < self._warned_at + _WARNING_SECONDS:
                return
            self._warned.clear()
        if (kind := re.sub(r"^unable to parse line \d+", "", reason.text)) not in self._warned:
            self._warned.add(kind)
            self._warned_at = time.monotonic()
            _log.warning("Rejecting live readings: %s. This is logged once.", reason.text)

    def _fail(self, request: _Request, error: Exception) -> None:
        self._release(request)
        if isinstance(error, PastLimit):
            self._log_fault(error, "A request was refused.")
            request.outcome.set_exception(error)
            return
        self._log_fault(error, "Live readings could not be stored.")
        why = str(error).replace(str(self._store.folder), self._store.folder.name)
        request.outcome.set_exception(self._refusal(f"Nothing was stored. {why}"))

    def _log_fault(self, error: Exception, what: str) -> None:
        if (fault := str(error.__cause__ or error).partition(": '")[0]) != self._last_fault:
            self._last_fault = fault  # without the name of the file, which is new each time
            trace = None if isinstance(error, StreamCubeError) else error
            _log.error("%s %s", what, error, exc_info=trace)

    def _release(self, request: _Request) -> None:
        with self._lock:
            self._queued -= request.weight


@dataclass
class _Stoppable(InPlace):
    stopping: threading.Event

    def report(self, label: str, done: float) -> None:
        """Called only while another writer holds the lock, which may be for long."""
        if self.stopping.is_set():
            raise StreamCubeError("The service is stopping.")
