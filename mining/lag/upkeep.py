"""Which episodes of a table a change can touch, and which readings they need.

Rows are filed under their start, and an episode that reaches into changed time starts earlier.
"""

from streamcube.cube.store.parts import read_part, time_literal
from streamcube.cube.store.snapshot import Table
from streamcube.cube.timeline.spans import FOREVER, Span, hull, union
from streamcube.mining.lag.checkpoints import Checkpoints
from streamcube.mining.windows import WindowGrid


def stale_episodes(grid: WindowGrid, table: Table, changed: list[Span]) -> list[Span]:
    """`changed` holds the starts of the windows that changed.

    A change can lengthen the episode that ends just before it. Through windows at lag 0, it can
    also decide whether one begins just after the last episode that it touches.
    """
    stale = []
    for span in changed:
        span = _widen(grid, span, grid.step, grid.step)
        touched = _episodes_through(grid, table, span)
        stale.append(hull([span, _widen(grid, touched, 0, grid.step)]))
    return union(stale)


def is_worth_carrying(checkpoints: Checkpoints, changed: list[Span]) -> bool:
    """Always after a checkpoint, since the readings before that may have gone."""
    grid, table = checkpoints.grid, checkpoints.table
    if checkpoints.latest(resting_on(grid, changed[0]).start - 1) is not None:
        return True
    long_before = (_widen(grid, span, checkpoints.apart, 0).start for span in changed)
    reaching = (_episodes_through(grid, table, _widen(grid, s, grid.step, 0)) for s in changed)
    return any(
        not own.empty and own.start <= time for own, time in zip(reaching, long_before, strict=True)
    )


def resting_on(grid: WindowGrid, changed: Span) -> Span:
    """The times of the checkpoints that follow the first window in `changed`."""
    axis = grid.view.plan.outlines[0].axis
    first = grid.next_start(axis.positions(Span(changed.start, changed.start)).start)
    return Span(axis.span(range(first, first + 1)).start + 1, FOREVER)


def first_needed(grid: WindowGrid, table: Table, time: int) -> int:
    """The earliest reading that an update can call for after changes from `time` on."""
    plan = grid.view.plan
    cells = plan.affected(Span(time, FOREVER))
    if not cells:
        return FOREVER
    open_from = min(cells[0].start, _widen(grid, table.extent, 0, grid.cells - 1).stop)
    windows = _widen(grid, Span(open_from, FOREVER), grid.cells - 1 + grid.step, 0)
    redone = hull([windows, _episodes_through(grid, table, windows)])
    # Other pairs' episodes that are under way by then tell where the redone ones begin.
    before = _widen(grid, redone, grid.step, 0)
    read = hull([before, _episodes_through(grid, table, before)])
    read = _widen(grid, read, grid.step, 0)
    if (saved := Checkpoints(grid, table).latest(windows.start)) is not None:
        read &= Span(saved, FOREVER)
    return plan.earliest_needed([read])


def _episodes_through(grid: WindowGrid, table: Table, starts: Span) -> Span:
    """Holds the start of every window of the table's episodes that have one in `starts`."""
    snapshot, reach = grid.view.session.snapshot, grid.cells - 1
    ending = _widen(grid, Span(-FOREVER, starts.start), 0, reach).stop
    reaching = f"filter (where end_time >= {time_literal(ending)})"
    columns = f"min(epoch_us(start_time)) {reaching}, max(epoch_us(end_time)) {reaching}"
    found = []
    for file in snapshot.files_of("tables", table.name):
        if file.span.start < starts.stop:
            row = read_part(snapshot.folder, file, Span(-FOREVER, starts.stop), columns)
            first, last = (column[0].as_py() for column in row.columns)
            if first is not None:
                found.append(Span(first, _widen(grid, Span(-FOREVER, last + 1), 0, -reach).stop))
    return hull(found)


def _widen(grid: WindowGrid, span: Span, before: int, after: int) -> Span:
    return grid.view.plan.outlines[0].axis.widen(span, before, after)
