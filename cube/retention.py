"""Applies `keep_raw` and `keep_synopses`."""

from dataclasses import dataclass
from functools import partial
from operator import attrgetter

from streamcube.cube.plan import plan_of
from streamcube.cube.schema import Schema
from streamcube.cube.specs import from_json
from streamcube.cube.store.bundles import Rewritten, run_bundled
from streamcube.cube.store.change import Change
from streamcube.cube.store.chunks import read_chunk, write_chunks
from streamcube.cube.store.compaction import purge
from streamcube.cube.store.files import DERIVED, DataFile, Workspace, overlapping
from streamcube.cube.store.horizon import newest_within, steady_until
from streamcube.cube.store.last_readings import keep_last_readings
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.store import READINGS_LOCK, Session, Store
from streamcube.cube.store.summarizing import build_missing
from streamcube.cube.timeline.clock import now
from streamcube.cube.timeline.durations import Duration
from streamcube.cube.timeline.spans import FOREVER, Span, describe_time, is_finite


@dataclass(frozen=True)
class Expiry:
    description: str
    readings: int
    """How many left the disk."""


def advance_watermark(store: Store, session: Session) -> None:
    """Readings that came ahead of the clock count once it has passed them."""
    base = store.snapshot()
    spans = [file.span for file in base.files if file.kind == "readings"]
    passed = Span(base.newest + 1, now() + 1)
    if any(map(passed.overlaps, [*spans, *(part.span for part in base.tail.parts)])):
        with store.changing(session, READINGS_LOCK) as change:
            if (newest := newest_within(change.base, passed)) > change.base.newest:
                change.marks["newest"] = newest


def may_expire(snapshot: Snapshot) -> bool:
    """As far as the catalog can tell."""
    schema, newest = snapshot.schema, snapshot.newest
    raw, synopses = (_behind(snapshot, newest, k) for k in (schema.keep_raw, schema.keep_synopses))
    is_held_back = snapshot.dropped_before < snapshot.expired_before
    if is_held_back or synopses != snapshot.forgotten_before:
        return True
    return raw > snapshot.expired_before and _has_readings_before(snapshot, raw)


def expire(
    change: Change, session: Session, horizon: int, forgotten: int, needed_from: int
) -> Expiry | None:
    """Up to the `horizons`. The tail must hold nothing that old, and `BUILDING_LOCK` be held.

    Readings that tables need, and those from `needed_from` on, stay on disk though they expire.
    A table may be updated meanwhile: that needs no more than its last commit does.
    """
    base, schema, expired = change.base, change.base.schema, []
    if forgotten != base.forgotten_before:
        change.marks["forgotten_before"] = forgotten
        old = overlapping(base.files, Span(-FOREVER, forgotten))
        change.cut_out(old := [f for f in old if f.kind == "synopses"], [Span(-FOREVER, forgotten)])
        if any(file.path for file in old):
            expired.append(_describe(base, "synopses", forgotten, "keep_synopses"))
    dropped = Span(-FOREVER, base.dropped_before)
    if is_finite(horizon):
        build_missing(change, session, horizon)
        snapshot = change.preview()
        in_tail = (part.span.start for part in base.tail.parts)  # beside a damaged chunk
        needed_from = min([needed_from, *in_tail])
        needed = min(needed_from, _needed_by_tables(session.seeing(snapshot), horizon))
        due = Span(base.dropped_before, min(horizon, schema.block_floor(needed)))
        dropped = Span(-FOREVER, max(due.start, _sound_until(snapshot, due)))
        if (horizon, dropped.stop) != (base.expired_before, base.dropped_before):
            change.marks |= {"expired_before": horizon, "dropped_before": dropped.stop}
            expired.insert(0, _describe(base, "readings", horizon, "keep_raw"))
    keep_last_readings(change, session, dropped.stop)
    files = overlapping(base.files.chunks, dropped)
    change.swap(whole := [file for file in files if dropped.covers(file.span)])
    cut = [file for file in files if not dropped.covers(file.span)]
    jobs = [(partial(_drop_start, schema, file, dropped.stop), file.rows) for file in cut]
    removed = run_bundled(change, session, jobs, "Expiring", 0.5)
    purge(change, session)
    readings = sum(file.rows for file in whole) + sum(removed)
    return Expiry(" and ".join(expired), readings) if expired else None


def _drop_start(schema: Schema, file: DataFile, time: int, workspace: Workspace) -> Rewritten[int]:
    """Rewrite a chunk without its readings before `time`, and count those."""
    readings = read_chunk(workspace.folder, file)
    left = readings.within(Span(time, FOREVER))
    chunks = write_chunks(workspace, schema, file.owner, left)
    return Rewritten([file], chunks, len(readings) - len(left))


def horizons(snapshot: Snapshot) -> tuple[int, int]:
    """The times before which readings, and synopses, are to have expired."""
    schema, found = snapshot.schema, []
    for kept in (schema.keep_raw, schema.keep_synopses):
        newest = -FOREVER if kept is None else steady_until(snapshot, kept.nominal)
        found.append(_behind(snapshot, newest, kept))
    raw, synopses = found
    # While nothing is that old, older readings can still be taken.
    if raw < snapshot.expired_before or not (
        is_finite(snapshot.expired_before) or _has_readings_before(snapshot, raw)
    ):
        raw = snapshot.expired_before
    # Synopses come back where their readings are still there.
    return raw, max(synopses, min(snapshot.forgotten_before, snapshot.dropped_before))


def _behind(snapshot: Snapshot, newest: int, kept: Duration | None) -> int:
    if kept is None or not is_finite(newest):
        return -FOREVER
    return snapshot.schema.block_floor(snapshot.watermark_behind(newest) - kept.nominal)


def _has_readings_before(snapshot: Snapshot, time: int) -> bool:
    spans = [file.span for file in snapshot.files if file.kind == "readings"]
    return any(span.start < time for span in [*spans, *(p.span for p in snapshot.tail.parts)])


def _describe(snapshot: Snapshot, what: str, before: int, setting: str) -> str:
    since, kept = describe_time(snapshot.schema.zone, before), getattr(snapshot.schema, setting)
    return f"{what} from before {since}" + (f" ({setting}='{kept}')" if kept is not None else "")


def _sound_until(snapshot: Snapshot, due: Span) -> int:
    """Readings are needed to make a damaged file again. For one begun earlier, it is too late."""
    derived = (file for file in snapshot.files if file.kind in DERIVED)
    checked = set[str]()
    for file in sorted(derived, key=attrgetter("span")):
        if due.start <= file.span.start < due.stop and file.path not in checked:
            checked.add(file.path)
            if file.fault(snapshot.folder):
                return snapshot.schema.block_floor(file.span.start)
    return due.stop


def _needed_by_tables(session: Session, horizon: int) -> int:
    """The earliest reading that a table may yet need, for cells that can still change."""
    snapshot, needed = session.snapshot, FOREVER
    for table in snapshot.tables.values():
        unseen = snapshot.first_change(table.version, shapes=True)
        seen_until = table.schedule.watermark if table.schedule else FOREVER
        open_from = snapshot.schema.block_floor(min(horizon, seen_until, unseen))
        needed = min(needed, plan_of(from_json(table.spec), session).holds_from(open_from))
    return needed
