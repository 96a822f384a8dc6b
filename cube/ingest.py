"""One ingest: read and check everything, then commit once, to the tail or to chunks."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from streamcube.cube.batch import Batch, IngestReport, Tally
from streamcube.cube.enrolment import enrol_series
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.limits import check_measures
from streamcube.cube.names import folded
from streamcube.cube.schema import BLOCK_TICKS
from streamcube.cube.store import chunks
from streamcube.cube.store.appending import append
from streamcube.cube.store.bundles import run_bundled
from streamcube.cube.store.change import Change
from streamcube.cube.store.compaction import compact
from streamcube.cube.store.flushing import flush
from streamcube.cube.store.merge import Arrival, ChangedReadings, merge, portions
from streamcube.cube.store.readings import Readings
from streamcube.cube.store.repeats import Replaced, check_loss
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.staging import SentMeasure, SortedRun, Staging
from streamcube.cube.store.store import FILES_LOCK, READINGS_LOCK, TAIL_LOCK, Session, Store
from streamcube.cube.store.summarizing import build_missing
from streamcube.cube.store.tail import streams_of
from streamcube.cube.timeline.clock import now
from streamcube.cube.timeline.spans import FOREVER, Span

EXPIRED = "expired: older than keep_raw allows"
_MOST_BATCHES_AHEAD = 8


def ingest_batches(
    store: Store,
    session: Session,
    batches: Iterable[Batch],
    tally: Tally,
    repeats: str | None = None,
) -> IngestReport:
    """Store all of the batches or none. `tally` is complete once the last has been read."""
    staging = Staging(session.snapshot.schema, session.workspace)
    _stage(staging, iter(batches))
    report = commit_staged(store, session, staging, tally, repeats, synopses=True)
    with suppress(StreamCubeError, OSError):  # the readings are stored, whatever happens here
        empty_tail_if_full(store, session, synopses=True)
    return report


def is_few(readings: int) -> bool:
    """Whether so many can be committed with no file written, and so with no lease."""
    return readings <= chunks.CHUNK_ROWS // 16


def commit_staged(
    store: Store,
    session: Session,
    staging: Staging,
    tally: Tally,
    repeats: str | None,
    *,
    synopses: bool,
) -> IngestReport:
    """Without `synopses`, those of the blocks that this finishes are left to a refresh."""
    few = staging.mixed() if is_few(staging.readings) else None
    if few is not None and synopses and _fills_blocks(session.snapshot, staging, few[1]):
        few = None
    if few is None:
        staging.finish()
    staging.keep_apart()
    with store.locked(session, READINGS_LOCK if few is None else TAIL_LOCK):
        if few is None:
            flush(store, session)
        with store.committing() as change:
            names = measure_names(change, staging, tally)
            gone = Span(-FOREVER, change.base.expired_before)
            if few is None:
                expired = sum(len(run.read(gone)) for runs in staging.runs.values() for run in runs)
            else:
                expired = int(np.count_nonzero(few[1].time < gone.stop))
            tally.reject(EXPIRED, expired)
            accepted, replaced = staging.readings - expired, Replaced()
            if accepted:
                ids = _enrol_series(change, staging)
                if few is None:
                    replaced = _merge(change, session, staging, names, ids, repeats)
                else:
                    replaced = _append(change, *few, names, ids, repeats)
                if repeats is None:
                    check_loss(change.base.schema, replaced, accepted, tally.distinguishing)
                if few is None:
                    _after_writing_chunks(change, session, synopses=synopses)
    return IngestReport.of(accepted, tally, replaced.sent + replaced.stored)


def empty_tail_if_full(store: Store, session: Session, *, synopses: bool) -> None:
    if store.snapshot().tail.fullness < 1:
        return
    with store.locked(session, FILES_LOCK):
        if store.snapshot().tail.fullness >= 1:  # unless whoever held the lock has flushed it
            flush(store, session)
            with store.filing(session) as change:
                _after_writing_chunks(change, session, synopses=synopses)


def _after_writing_chunks(change: Change, session: Session, *, synopses: bool) -> None:
    if synopses:
        build_missing(change, session, ingested_since=session.snapshot)
    compact(change, session, ("readings", "synopses"), eager=False)


def _fills_blocks(snapshot: Snapshot, staging: Staging, readings: Readings) -> bool:
    """A piece of history, however small, is worth chunks and synopses at once; but not one that
    joins much more in the same time."""
    if not len(readings) or len(readings) < BLOCK_TICKS * len(staging.measures):
        return False
    span, stored = readings.span, (snapshot.stored("readings", m) for m, _ in staging.measures)
    if not is_few(sum(file.rows_in(span) for files in stored for file in files)):
        return False
    return len(snapshot.schema.ticks.starting_in(span)) >= BLOCK_TICKS


def _stage(staging: Staging, batches: Iterator[Batch]) -> None:
    """Once there is much, a second thread stages a batch while the next ones are read."""
    for batch in batches:
        staging.add(batch)
        if staging.readings > chunks.CHUNK_ROWS // 4:
            break
    else:
        return
    ahead: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1) as stager:
        for batch in batches:
            ahead.append(stager.submit(staging.add, batch))
            if len(ahead) > _MOST_BATCHES_AHEAD:
                ahead.popleft().result()
        for staged in ahead:
            staged.result()


def measure_names(change: Change, staging: Staging, tally: Tally) -> list[str]:
    """The cube's name for each staged measure."""
    base = change.base
    names = {named: named.measure for named in staging.measures}
    if base.fields and (of_fields := [named for named in names if named.origin]):
        names |= _names_chosen_earlier(change, of_fields)
    if new := [name for name in names.values() if name not in base.measures]:
        check_measures(base.measures.keys() | set(new))
        if defined := set(new).intersection(base.defined):
            raise StreamCubeError(
                f"{min(defined)!r} is defined by a formula, and takes no readings. Leave it out "
                f"with measures=, or remove the formula with cube.drop({min(defined)!r})."
            )
        _note_namesakes(base.measures, new, tally)
    for named, declaration in staging.declared:
        change.declare(names.get(named, named.measure), declaration)
    return list(names.values())


def _names_chosen_earlier(change: Change, sent: list[SentMeasure]) -> dict[SentMeasure, str]:
    """Earlier formats named a measure after the bare field. The first to send it keeps that."""
    fields, names = dict(change.base.fields), {}
    chosen = {origin: name for name, origin in fields.items()}
    claims = defaultdict(list)
    for named in sent:
        assert named.origin is not None
        measurement, field = named.origin
        if named.origin in chosen:
            names[named] = chosen[named.origin]
        elif named.measure not in change.base.measures:
            claims[measurement if field == "value" else field].append(named)
    for bare, (named, *rivals) in claims.items():
        if not rivals and bare in fields and fields[bare] is None:
            names[named], fields[bare], change.fields = bare, named.origin, fields
    return names


def _note_namesakes(stored: Collection[str], new: Iterable[str], tally: Tally) -> None:
    """Notes new names like stored ones. They stay apart, as `t` and `T` may be two things."""
    known = {folded(name): name for name in stored}
    for name in new if known else ():
        if old := known.get(folded(name)):
            tally.note(
                f"{name!r} is a new measure beside {old!r}. If they are the same, join them "
                f"with rename({name!r}, {old!r}), and send further ones with measures=[{old!r}]."
            )


def _enrol_series(change: Change, staging: Staging) -> np.ndarray:
    """The cube's id for each row of staged labels that has a reading to store."""
    base, labels = change.base, staging.labels
    used = np.flatnonzero(staging.latest >= max(base.expired_before, -FOREVER + 1))
    labels = labels.take(used) if len(used) < len(labels) else labels
    ids = np.full(len(staging.labels), -1, np.int32)
    ids[used] = enrol_series(change, labels, staging.from_sender[used])
    return ids


def _append(
    change: Change,
    measures: np.ndarray,
    readings: Readings,
    names: list[str],
    series_ids: np.ndarray,
    repeats: str | None,
) -> Replaced:
    ids = change.base.measures.ids_for(names)
    streams = streams_of(np.array([ids[n] for n in names])[measures], series_ids[readings.series])
    sent = replace(readings, series=streams).keeping(readings.time >= change.base.expired_before)
    return append(change, ids, sent, repeats)


def _merge(
    change: Change,
    session: Session,
    staging: Staging,
    names: list[str],
    series_ids: np.ndarray,
    repeats: str | None,
) -> Replaced:
    base, runs_of = change.base, defaultdict[str, list[SortedRun]](list)
    for number, runs in staging.runs.items():
        runs_of[names[number]] += runs
    arrival = Arrival(series_ids, Span(base.expired_before, FOREVER), repeats, now())
    measures, jobs = [], []
    for name, runs in runs_of.items():
        stored = base.stored("readings", name)
        for portion in portions(base.schema, stored, runs, base.expired_before):
            sent = [run.narrowed(portion.span) for run in runs if run.span.overlaps(portion.span)]
            jobs.append((partial(merge, base.schema, name, portion, sent, arrival), portion.rows))
            measures.append(name)
    found = run_bundled(change, session, jobs, "Storing readings", 0.5)

    changes: dict[str, list[ChangedReadings]] = defaultdict(list)
    for name, (changed, _) in zip(measures, found, strict=True):
        if changed is not None:
            changes[name].append(changed)
    ids = base.measures.ids_for(list(changes))
    for name, parts in changes.items():
        change.invalidate(name, [span for part in parts for span in part.spans])
        series = np.concatenate([part.series for part in parts])
        first_ticks = np.concatenate([part.first_ticks for part in parts])
        offset = max(part.latest_offset for part in parts)
        change.admit(name, ids[name], series, first_ticks, offset)
    newest = max((part.newest for parts in changes.values() for part in parts), default=-FOREVER)
    if newest > base.newest:
        change.marks["newest"] = newest
    return Replaced.total(replaced for _, replaced in found)
