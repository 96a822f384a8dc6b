"""Takes live readings into a cube. Requests that wait together share one commit."""

import logging
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from streamcube import Cube
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.ingest import commit_staged
from streamcube.cube.readers.batch import Tally
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.staging import Staging
from streamcube.service.live.admission import Admission
from streamcube.service.live.folder import WatchedFolder
from streamcube.service.live.samples import Receipt, Samples

T = TypeVar("T")

MOST_QUEUED = 1_000_000
"""Samples that may wait or be in a commit. A lone request may have more."""
_LEAST_WEIGHT = 250  # so that empty requests cannot queue without end
_SWEEP_SECONDS = 600
_MOST_IDLE_SOURCES = 100_000
_MOST_WARNINGS = 1000
_COUNTERS = (
    "readings_accepted",
    "readings_rejected",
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
        self._stopping = stopping or threading.Event()
        self._store = cube._store
        self._admission = Admission(self._store)
        self._members = 0
        self._swept = time.monotonic()
        self._changed = threading.Condition()
        self._waiting: list[_Request] = []
        self._queued = 0
        self._is_open = False
        self._counts = dict.fromkeys(_COUNTERS, 0.0)
        self._warned: set[str] = set()
        self._last_fault = ""
        self._thread = threading.Thread(target=self._run, name="streamcube-intake", daemon=True)
        self._folder = None
        if watch is not None:
            self._folder = WatchedFolder(cube, Path(watch), watch_options or {}, self.count)

    def start(self) -> None:
        self._is_open = True
        self._thread.start()
        if self._folder:
            self._folder.start()

    def close(self) -> None:
        """Refuse further requests, and return once those that were taken have been answered."""
        with self._changed:
            self._is_open = False
            self._changed.notify()
        if self._folder:  # first, since it may hold the lock that requests wait for
            self._folder.close()
        if self._thread.is_alive():
            self._thread.join()

    def stats(self) -> dict[str, float]:
        """`queued_readings` is a present level. All others are totals since the start."""
        with self._changed:
            return self._counts | {"queued_readings": float(self._queued)}

    def count(self, **amounts: float) -> None:
        with self._changed:
            for name, amount in amounts.items():
                self._counts[name] += amount

    def submit(self, samples: Samples) -> Future[Receipt]:
        """The receipt comes once the readings are durable. Either step may raise `Unavailable`."""
        request = _Request(samples)
        with self._changed:
            if not self._is_open:
                raise self._refusal("The service is starting or stopping.")
            if self._queued and self._queued + request.weight > MOST_QUEUED:
                raise self._refusal("Readings arrive faster than they can be stored.")
            self._waiting.append(request)
            self._queued += request.weight
            self._changed.notify()
        return request.outcome

    def _refusal(self, why: str) -> Unavailable:
        self.count(requests_refused=1)
        return Unavailable(f"{why} Send the request again.")

    def _run(self) -> None:
        while group := self._next_group():
            began = time.monotonic()
            self._handle(group)
            self.count(commit_seconds=time.monotonic() - began)

    def _next_group(self) -> list[_Request]:
        """All that wait, unless they were withdrawn. Empty once the intake is closed."""
        group: list[_Request] = []
        with self._changed:
            while not group and (self._waiting or self._is_open):
                self._changed.wait_for(lambda: self._waiting or not self._is_open)
                group = [r for r in self._waiting if r.outcome.set_running_or_notify_cancel()]
                self._waiting = []
                self._queued = sum(request.weight for request in group)
        return group

    def _handle(self, group: list[_Request]) -> None:
        try:
            self._store_group(group)
        except Exception as error:
            self._admission.doubt()
            for request in (each for each in group if not each.outcome.done()):
                if len(group) == 1 or self._stopping.is_set():
                    self._fail(request, error)
                else:  # perhaps only one of them meets the fault, such as a damaged file
                    self._handle([request])

    def _store_group(self, group: list[_Request]) -> None:
        """It is no job of the engine's: it stays out of the history, and waits for no worker."""
        self._sweep()
        # Replaced files are removed as the session ends, which senders need not wait for.
        with self._store.writing(_InPlace(self._end_if_stopping)) as session:
            self._notice_deletions(session.snapshot)
            admitted = [self._admission.admit(each.samples, session.snapshot) for each in group]
            self._admission.save()
            if any(each.receipt.accepted for each in admitted):
                staging = Staging(self._store.schema, session.workspace)
                for batch in self._admission.batches(admitted):
                    staging.add(batch)
                commit_staged(self._store, session, staging, Tally(), synopses=False)
                self.count(commits=1)
                self._last_fault = ""
                self._members = _members_of(self._store.snapshot())
            for request, each in zip(group, admitted, strict=True):
                self._acknowledge(request, each.receipt)

    def _end_if_stopping(self) -> None:
        if self._stopping.is_set():
            raise StreamCubeError("The service is stopping.")

    def _notice_deletions(self, snapshot: Snapshot) -> None:
        """A series that was deleted is free for any writer."""
        before, self._members = self._members, _members_of(snapshot)
        if self._members < before:
            self._admission = Admission(self._store)

    def _sweep(self) -> None:
        """Senders come and go. Forget them all once most have gone; the rest are learnt again."""
        if time.monotonic() - self._swept >= _SWEEP_SECONDS:
            self._swept = time.monotonic()
            if len(self._warned) >= _MOST_WARNINGS:
                self._warned.clear()
            idle, heard = self._admission.count_idle()
            if idle > max(heard, _MOST_IDLE_SOURCES):
                self._admission = Admission(self._store)

    def _acknowledge(self, request: _Request, receipt: Receipt) -> None:
        self.count(
            readings_accepted=receipt.accepted,
            readings_rejected=receipt.rejected.total(),
            values_skipped=request.samples.skipped,
        )
        for reason in receipt.rejected:
            kind = re.sub(r"^unable to parse line \d+|^the series .*? has ", "", reason.text)
            if kind not in self._warned and len(self._warned) < _MOST_WARNINGS:
                self._warned.add(kind)
                _log.warning("Rejecting live readings: %s. This is logged once.", reason.text)
        self._release(request)
        request.outcome.set_result(receipt)

    def _fail(self, request: _Request, error: Exception) -> None:
        if (fault := str(error.__cause__ or error).partition(": '")[0]) != self._last_fault:
            self._last_fault = fault  # without the name of the file, which is new each time
            trace = None if isinstance(error, StreamCubeError) else error
            _log.error("Live readings could not be stored. %s", error, exc_info=trace)
        self._release(request)
        told = str(error).replace(str(self._store.folder), self._store.folder.name)
        request.outcome.set_exception(self._refusal(f"Nothing was stored. {told}"))

    def _release(self, request: _Request) -> None:
        with self._changed:
            self._queued -= request.weight


def _members_of(snapshot: Snapshot) -> int:
    return sum(len(measure.series) for measure in snapshot.measures.values())


class _InPlace:
    def __init__(self, on_wait: Callable[[], None]) -> None:
        self._on_wait = on_wait

    def run(
        self, tasks: Sequence[Callable[[], T]], label: str, *, work: int, share: float = 1.0
    ) -> list[T]:
        return [task() for task in tasks]

    def report(self, label: str, done: float) -> None:
        """Heard only while another writer holds the lock, which may be for long."""
        self._on_wait()
