"""An open cube and its workers: every call that does work runs here, as a logged job."""

import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import pyarrow as pa

import streamcube.cube.events.plan
import streamcube.cube.sql.plan
import streamcube.cube.views.head
import streamcube.cube.views.profile  # noqa: F401 (these register with `cube.plan`)
from streamcube.cluster.history import Entry, logged
from streamcube.cluster.runner import Cancelled, Runner
from streamcube.cluster.user_warnings import warn
from streamcube.cluster.workers import Workers
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.memory import sharing_memory
from streamcube.cube.plan import Plan, QuerySpec, first_rows, plan_of
from streamcube.cube.store.files import DERIVED, DamagedFile
from streamcube.cube.store.store import Session, Store

Context = Callable[[], AbstractContextManager[None]]


class Engine:
    def __init__(self, store: Store, cluster: Any) -> None:
        self.store = store
        self.workers = Workers(cluster)
        self.dashboard_url: str | None = None
        """Where people reach the service that runs it, for the links in alerts."""
        self._jobs: weakref.WeakSet[BackgroundQuery] = weakref.WeakSet()
        self._jobs_lock = threading.Lock()
        try:
            if self.workers.are_the_users:
                store.data = store.data.for_other_hosts()
                self.workers.join(store.data)
        except BaseException:
            self.close()
            raise

    def cancel_jobs(self) -> None:
        with self._jobs_lock:
            jobs = list(self._jobs)
        for job in jobs:
            job.cancel()

    def close(self) -> None:
        self.cancel_jobs()
        self.workers.close()
        self.store.close()

    @contextmanager
    def reading(self, entry: Entry | None, runner: Runner | None = None) -> Iterator[Session]:
        runner = runner or Runner(self.workers)
        with (
            sharing_memory(partial(runner.report, "Waiting for memory", 0)),
            runner.reading(self.store) as session,
            logged(self.store, session.workspace.lease, entry) if entry else nullcontext(),
        ):
            yield session

    @contextmanager
    def writing(self, entry: Entry) -> Iterator[Session]:
        with (
            Runner(self.workers).writing(self.store) as session,
            logged(self.store, session.workspace.lease, entry),
        ):
            yield session

    def collect(
        self,
        query: QuerySpec,
        runner: Runner | None = None,
        *,
        first: int | None = None,
        **options: Any,
    ) -> tuple[pa.Table, Plan]:
        """Run a query as a logged job, for all its rows or just the `first` so many."""

        def rows_of(plan: Plan) -> pa.Table:
            return plan.collect(**options) if first is None else first_rows(plan, first)

        entry = Entry("query", query=query)
        with self.reading(entry, runner) as session:
            try:
                plan = plan_of(query, session.seeing(session.snapshot.trusting))
                table = rows_of(plan)
            except DamagedFile as error:
                if error.file.kind not in DERIVED:
                    raise
                error.file.fault(self.store.data)  # a worker may be the only one to know
                plan = plan_of(query, session)
                table = rows_of(plan)
            entry.rows = len(table)
            return table, plan

    def submit(self, query: QuerySpec, within: Context = nullcontext) -> "BackgroundQuery":
        self.store.snapshot()  # a closed cube is refused now, not in the background
        with self._jobs_lock:
            self._jobs.add(job := BackgroundQuery(self, query, within))
        return job


class BackgroundQuery:
    """Runs a query in a thread of its own, so that it can be followed and cancelled."""

    def __init__(self, engine: Engine, query: QuerySpec, within: Context) -> None:
        self._runner, self._rows = Runner(engine.workers, in_background=True), Future[pa.Table]()
        self._began, self.ended = time.monotonic(), 0.0
        self._stats: dict[str, Any] = {}
        self._warnings: list[str] = []
        # No daemon: a thread that exit cuts off inside compiled code aborts the process.
        self._thread = threading.Thread(
            target=self._run, args=(engine, query, within), daemon=False
        )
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

    def _run(self, engine: Engine, query: QuerySpec, within: Context) -> None:
        with suppress(InvalidStateError):  # it was cancelled too late to stop
            try:
                with within():
                    rows, plan = engine.collect(query, self._runner)
                self._stats, self._warnings = {"rows": len(rows), **plan.stats}, plan.warnings
                self._rows.set_result(rows)
            except Cancelled:
                self._rows.cancel()
            except Exception as error:
                self._rows.set_exception(error)
        self.ended = time.monotonic()
