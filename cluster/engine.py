"""An open cube and its workers: every call that does work runs here, as a logged job."""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import pandas as pd
import pyarrow as pa

import streamcube.cube.events.plan
import streamcube.cube.sql.plan  # noqa: F401 (these two register their planners)
from streamcube.cluster.history import Entry, logged
from streamcube.cluster.jobs import BackgroundQuery
from streamcube.cluster.runner import Runner
from streamcube.cluster.workers import Workers
from streamcube.cube.plan import Plan, QuerySpec, plan_of
from streamcube.cube.store.files import DERIVED, DamagedFile
from streamcube.cube.store.layout import CATALOG
from streamcube.cube.store.store import Session, Store


class Engine:
    def __init__(self, store: Store, cluster: Any) -> None:
        self.store = store
        self.workers = Workers(cluster)
        self._jobs: weakref.WeakSet[BackgroundQuery] = weakref.WeakSet()
        self._jobs_lock = threading.Lock()
        try:
            self.workers.join(store.folder / CATALOG)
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
        with (
            self.store.reading(runner or Runner(self.workers)) as session,
            logged(self.store, session.workspace.lease, entry) if entry else nullcontext(),
        ):
            yield session

    @contextmanager
    def writing(self, entry: Entry) -> Iterator[Session]:
        with (
            self.store.writing(Runner(self.workers)) as session,
            logged(self.store, session.workspace.lease, entry),
        ):
            yield session

    def collect(
        self, query: QuerySpec, runner: Runner | None = None, **options: Any
    ) -> tuple[pa.Table, Plan]:
        entry = Entry("query", query=query)
        with self.reading(entry, runner) as session:
            try:
                plan = plan_of(query, session.seeing(session.snapshot.trusting))
                table = plan.collect(**options)
            except DamagedFile as error:
                if error.file.kind not in DERIVED:
                    raise
                error.file.fault(self.store.folder)  # a worker may be the only one to know
                plan = plan_of(query, session)
                table = plan.collect(**options)
            entry.rows = len(table)
            return table, plan

    def submit(
        self, query: QuerySpec, within: Callable[[], AbstractContextManager[None]] = nullcontext
    ) -> BackgroundQuery:
        def work() -> tuple[pa.Table, Plan]:
            with within():
                return self.collect(query, runner)

        self.store.snapshot()  # a closed cube is refused now, not in the background
        runner = Runner(self.workers, in_background=True)
        with self._jobs_lock:
            self._jobs.add(job := BackgroundQuery(runner, work))
        return job


def to_frame(table: pa.Table) -> pd.DataFrame:
    """Lists become Python lists, which compare and print as users expect."""
    lists = [field.name for field in table.schema if pa.types.is_list(field.type)]
    frame = table.drop_columns(lists).to_pandas()
    for name in lists:
        cells = pd.Series(table[name].to_pylist(), dtype=object)
        frame.insert(table.column_names.index(name), name, cells)
    return frame
