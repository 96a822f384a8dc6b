"""The backend of a cube that was opened by its folder, and of the service that serves one."""

from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from streamcube import recipes
from streamcube.backends.protocol import Operation, P, Read, Submitted, T
from streamcube.cluster.engine import Engine
from streamcube.cluster.history import Entry
from streamcube.cube.batch import Batch, IngestReport, Tally
from streamcube.cube.events.ingest import ingest_events
from streamcube.cube.ingest import ingest_batches
from streamcube.cube.sql.running import run_sql
from streamcube.cube.store.events import Events
from streamcube.cube.views.dataset import to_dataset
from streamcube.cube.views.spec import ViewSpec
from streamcube.cube.views.view_plan import ViewPlan
from streamcube.recipes import Recipe

if TYPE_CHECKING:
    import xarray as xr


class LocalBackend:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.location = str(engine.store.folder)
        self.schema = engine.store.schema

    def call(self, operation: Operation[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return operation.run(self.engine, *args, **kwargs)

    def start(self, source: str, argument: Any) -> Recipe:
        return recipes.start(self.engine, source, argument, confined=False)

    def extend(self, recipe: Recipe, step: str, arguments: dict[str, Any]) -> Recipe:
        return recipes.extend(self.engine, recipe, step, arguments)

    def submit(self, recipe: Recipe) -> Submitted:
        return self.engine.submit(recipe.spec)

    def dataset(self, recipe: Recipe, chunks: Any) -> "xr.Dataset":
        view = recipe.spec_of(ViewSpec)
        lease = None if chunks is None else self.engine.store.lease()
        with self.engine.reading(Entry("query", query=view)) as session:
            return to_dataset(ViewPlan(session, view), chunks, lease)

    def sql(self, text: str) -> pd.DataFrame:
        with self.engine.reading(entry := Entry("sql", str(text))) as session:
            frame = run_sql(session, text)
            entry.rows = len(frame)
        return frame

    def ingest(self, read: Read[Batch], repeats: str | None, about: str) -> IngestReport:
        with self.engine.writing(entry := Entry("ingest", about)) as session:
            tally, on_progress = Tally(), partial(session.executor.report, "Reading")
            batches = read(session.snapshot.schema, tally, on_progress)
            report = ingest_batches(self.engine.store, session, batches, tally, repeats)
            entry.rows = report.accepted
        return report

    def ingest_events(self, read: Read[Events], name: str, about: str) -> IngestReport:
        with self.engine.writing(entry := Entry("ingest", about, name=str(name))) as session:
            tally, on_progress = Tally(), partial(session.executor.report, "Reading")
            batches = read(session.snapshot.schema, tally, on_progress)
            report = ingest_events(self.engine.store, session, name, batches, tally)
            entry.rows = report.accepted
        return report

    def close(self) -> None:
        self.engine.close()
