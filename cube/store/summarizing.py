"""Builds the synopses of finished blocks, on the workers."""

from functools import cache, partial
from itertools import compress

from streamcube.cube.schema import Schema
from streamcube.cube.store.bundles import Rewritten, run_bundled
from streamcube.cube.store.change import Change
from streamcube.cube.store.files import DataFile, Workspace
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.store import Session
from streamcube.cube.store.stretches import Stretch, bare_stretches
from streamcube.cube.store.synopses import as_table, encode, write_synopses
from streamcube.cube.store.trees import Leaves, tick_tables
from streamcube.cube.timeline.spans import FOREVER, Span, is_finite

_PASSED_OVER = 0


def build_missing(change: Change, session: Session, *, for_expiry: bool = False) -> None:
    """Add the synopses of all finished blocks that have none.

    Very sparse blocks get a file of accuracy 0, which serves no query and spares a second look.
    If `for_expiry`, those whose readings `keep_raw` is about to drop are built all the same.
    """
    workspace, executor = session.workspace, session.executor
    horizon = _expiring_before(change.preview()) if for_expiry else -FOREVER
    if is_finite(horizon):
        passed_over = [file for file in change.preview().files if file.accuracy == _PASSED_OVER]
        change.cut_out(passed_over, [Span(-FOREVER, horizon)])
    snapshot = change.preview()
    schema, stretches = snapshot.schema, list(bare_stretches(snapshot))
    doubtful = [s for s in stretches if s.span.start >= horizon and s.may_be_sparse(schema)]
    looks = [partial(stretch.is_sparse, workspace.folder, schema) for stretch in doubtful]
    work = sum(stretch.rows for stretch in doubtful)
    verdicts = executor.run(looks, "Counting ticks", work=work, share=0.1)
    sparse = set(compress(doubtful, verdicts))

    k = schema.stored_accuracy(int(snapshot.in_use.sum()))
    leaves = cache(partial(Leaves.of, snapshot))
    jobs = [
        (partial(_pass_over, schema, stretch), 1)
        if stretch in sparse
        else (partial(_build, schema, leaves(stretch.measure), stretch, k), stretch.rows)
        for stretch in stretches
    ]
    run_bundled(
        change, session, [(partial(_w, j), n) for j, n in jobs], "Building difference trees"
    )


def _w(job, workspace):
    return Rewritten((), [job(workspace)], None)


def _expiring_before(snapshot: Snapshot) -> int:
    schema = snapshot.schema
    if schema.keep_raw is None or not is_finite(snapshot.watermark):
        return -FOREVER
    return schema.block_floor(snapshot.watermark - schema.keep_raw.nominal)


def _build(
    schema: Schema, leaves: Leaves, stretch: Stretch, k: int, workspace: Workspace
) -> DataFile:
    rows, readings, accuracy = [], 0, None
    for ticks in tick_tables(schema, leaves, stretch.chunks(workspace.folder)):
        rows.append(encode(ticks, k, schema.baseline))
        readings += int(ticks.counts.sum()) * (len(ticks.times) // len(ticks.counts))
        if k < len(ticks.series) - 1:
            accuracy = k
    # A chunk can reach across blocks that it has no reading in. A file with no rows says so.
    table = as_table(rows, schema.baseline)
    return write_synopses(workspace, stretch.measure, stretch.span, readings, table, accuracy)


def _pass_over(schema: Schema, stretch: Stretch, workspace: Workspace) -> DataFile:
    table = as_table([], schema.baseline)
    return write_synopses(workspace, stretch.measure, stretch.span, 0, table, _PASSED_OVER)
