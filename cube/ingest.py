"""One ingest: read and check everything, merge it into the chunks, then commit once."""

import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.limits import check_measures
from streamcube.cube.readers.batch import Batch, Tally
from streamcube.cube.readers.readings import read_readings
from streamcube.cube.readers.report import IngestReport
from streamcube.cube.readers.source import folded
from streamcube.cube.store import chunks
from streamcube.cube.store.bundles import run_bundled
from streamcube.cube.store.change import Change
from streamcube.cube.store.compaction import compact
from streamcube.cube.store.merge import Changes, merge, portions
from streamcube.cube.store.snapshot import Measure
from streamcube.cube.store.staging import Staging
from streamcube.cube.store.store import READINGS_LOCK, Session, Store
from streamcube.cube.store.summarizing import build_missing
from streamcube.cube.timeline.durations import DAY
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span, is_finite
from streamcube.cube.wording import counted

_MOST_BATCHES_AHEAD = 8


def ingest(store: Store, session: Session, data: Any, options: Mapping[str, Any]) -> IngestReport:
    tally, staging = Tally(), Staging(store.schema, session.workspace)
    on_progress = partial(session.executor.report, "Reading")
    _stage(staging, read_readings(data, store.schema, tally, options, on_progress))
    return commit_staged(store, session, staging, tally, synopses=True)


def commit_staged(
    store: Store, session: Session, staging: Staging, tally: Tally, *, synopses: bool
) -> IngestReport:
    """Without `synopses`, those of the blocks that this finishes are left to a refresh."""
    staging.finish()
    with store.changing(session, READINGS_LOCK) as change:
        check_measures(change.base.measures.keys() | staging.runs.keys())
        _note_namesakes(change.base.measures, staging.runs, tally)
        gone = Span(-FOREVER, change.base.expired_before)
        expired = sum(len(run.read(gone)) for runs in staging.runs.values() for run in runs)
        tally.reject("expired: older than keep_raw allows", expired)
        if staging.readings > expired:
            ids = _enrol_series(change, staging)
            _merge_staged(change, session, staging, ids, tally)
            if synopses:
                build_missing(change, session.workspace, session.executor, for_expiry=False)
            compact(change, session, ("readings", "synopses"), eager=False)
    return IngestReport.of(staging.readings - expired, tally)


def _stage(staging: Staging, batches: Iterator[Batch]) -> None:
    """Once there is much, a second thread stages a batch while the next ones are read."""
    for batch in batches:
        staging.add(batch)
        if staging.readings > chunks.CHUNK_ROWS // 4:
            break
    ahead: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1) as stager:
        for batch in batches:
            ahead.append(stager.submit(staging.add, batch))
            if len(ahead) > _MOST_BATCHES_AHEAD:
                ahead.popleft().result()
        for staged in ahead:
            staged.result()


def _note_namesakes(stored: Collection[str], sent: Iterable[str], tally: Tally) -> None:
    """They are not joined unasked, since `t` and `T` may well be different things."""
    if new := [name for name in sent if name not in stored]:
        known = {folded(name): name for name in stored}
        for name in new:
            if old := known.get(folded(name)):
                tally.note(
                    f"{name!r} is a new measure beside {old!r}. If they are the same, "
                    f"delete it, and send it again with measures=[{old!r}]."
                )


def _enrol_series(change: Change, staging: Staging) -> np.ndarray:
    """The cube's id for each row of staged labels that has a reading to store."""
    base = change.base
    used = np.flatnonzero(staging.latest >= max(base.expired_before, -FOREVER + 1))
    series, used_ids, relabelled = base.series.joined_by(staging.labels.take(used), base.in_use)
    if series is not base.series:
        change.series, change.relabelled = series, relabelled.tolist()
    if len(relabelled):
        if is_finite(base.expired_before):
            raise StreamCubeError(
                f"The attributes of '{series.names[int(relabelled[0])]}' cannot be set any more: "
                "readings have expired, so cuboids could not be regrouped. Leave them out."
            )
        for measure in base.measures:
            change.mark_dirty(measure, [ALWAYS])
    ids = np.full(len(staging.labels), -1, np.int32)
    ids[used] = used_ids
    return ids


def _merge_staged(
    change: Change, session: Session, staging: Staging, ids: np.ndarray, tally: Tally
) -> None:
    base = change.base
    accepted = Span(base.expired_before, FOREVER)
    believable_until = time.time_ns() // 1000 + DAY
    measures, jobs = [], []
    for measure, runs in staging.runs.items():
        for portion in portions(
            base.schema, base.files_of("readings", measure), runs, accepted.start
        ):
            sent = [run.narrowed(portion.span) for run in runs if run.span.overlaps(portion.span)]
            arguments = (base.schema, measure, portion, sent, ids, accepted, believable_until)
            jobs.append((partial(merge, *arguments), portion.rows))
            measures.append(measure)
    results = run_bundled(session.executor, session.workspace, jobs, "Storing readings", 0.5)

    changes: dict[str, list[Changes]] = {}
    for measure, merged in zip(measures, results, strict=True):
        if merged.changes is not None:
            changes.setdefault(measure, []).append(merged.changes)
    for measure, found in changes.items():
        change.invalidate(measure, [span for part in found for span in part.spans])
        _update_measure(change, measure, found)
    change.swap(
        (file for merged in results for file in merged.old),
        (file for merged in results for file in merged.new),
    )
    newest = max((part.newest for found in changes.values() for part in found), default=-FOREVER)
    if newest > base.newest:
        change.marks["newest"] = newest
    if contradictions := sum(merged.contradictions for merged in results):
        tally.note(
            f"Another value for the same series, measure and time followed "
            f"{counted(contradictions, 'reading')}, and the last was kept. If these are different "
            "series, the cube lacks a level that tells them apart."
        )


def _is_known(measure: Measure, changes: Changes) -> bool:
    """Whether all these series were in the measure's tree by then, as is usual for a feed."""
    places = np.searchsorted(measure.series, changes.series).clip(max=len(measure.series) - 1)
    has_joined = measure.joined[places] <= changes.first_times  # each is the start of a tick
    is_member = measure.series[places] == changes.series
    return changes.latest_offset <= measure.latest_offset and bool((has_joined & is_member).all())


def _update_measure(change: Change, name: str, found: list[Changes]) -> None:
    """A new series joins the tree after the ticks already stored, or at its own first reading."""
    ticks = change.base.schema.ticks
    old = change.base.measures.get(name)
    if old and all(_is_known(old, part) for part in found):
        return
    stored_until = ticks.ceil(change.base.extent(name).stop) if old else -FOREVER
    before = np.full(len(change.series or change.base.series), FOREVER)
    if old:
        before[old.series] = old.joined
    joined = before.copy()
    for part in found:
        first_ticks = ticks.start(ticks.index(part.first_times))
        joined[part.series] = np.minimum(joined[part.series], first_ticks)
    joined[(before == FOREVER) & (joined < FOREVER) & (joined > stored_until)] = stored_until
    moved = joined < before
    latest_offset = max(old.latest_offset if old else 0, *(part.latest_offset for part in found))
    if old and not moved.any() and latest_offset == old.latest_offset:
        return
    series = np.flatnonzero(joined < FOREVER).astype(np.int32)
    change.measures[name] = Measure(name, series, joined[series], latest_offset)
    if moved.any():
        reshaped = Span(int(joined[moved].min()), min(int(before[moved].max()), stored_until))
        change.invalidate(name, [reshaped], shape_only=True)
