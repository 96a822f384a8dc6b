"""Binds a scan to a snapshot: one roll-up of stored measures, or of a formula over them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from streamcube.cube.formulas.evaluation import may_have_value
from streamcube.cube.formulas.tree import Formula, MeasureValue, Variable, measures_of, variables
from streamcube.cube.store.members import NO_MEMBERS, in_any
from streamcube.cube.store.snapshot import Measure, Measures, Snapshot
from streamcube.cube.timeline.spans import FOREVER, Span, is_finite, union
from streamcube.cube.timeline.windows import Windows
from streamcube.cube.views import lookback
from streamcube.cube.views.aggregation import Aggregation
from streamcube.cube.views.feeds import Changes, Feed, FromCells
from streamcube.cube.views.groups import Grouping, Groups
from streamcube.cube.views.label_values import constants_of
from streamcube.cube.views.routing import routes
from streamcube.cube.views.selection import Selection
from streamcube.cube.views.sources import StateRequest
from streamcube.cube.views.spec import ALL, Rollup, ViewSpec
from streamcube.cube.views.stages import Combined, Scan
from streamcube.cube.views.windowing import Across, Windowing

GroupsBy = Callable[[Grouping], Groups]
"""The selected series under any grouping."""


def changes_since(snapshot: Snapshot, version: int, *, shapes: bool, of_blocks: bool) -> Changes:
    """`shapes` adds those to the shapes of trees. Approximate cells change in whole blocks."""

    def of(measure: str) -> list[Span]:
        spans = snapshot.dirtied(measure, version, shapes=shapes or of_blocks)
        return union(map(snapshot.schema.blocks_over, spans)) if of_blocks else spans

    horizon = max(snapshot.horizon, snapshot.expired_before)
    return Changes(of, snapshot.edited_version > version, horizon)


@dataclass(frozen=True, eq=False, kw_only=True)
class FormulaSnapshot(Snapshot):
    """A snapshot whose one measure is a formula, so that cuboids of it are routed like others."""

    stored_in: Snapshot
    source: FromCells

    def extent(self, measure: str) -> Span:
        return self.schema.ticks.widen(self.source.feed.extent)

    def dirtied(self, measure: str, since: int, *, shapes: bool) -> list[Span]:
        return self.source.feed.changed(
            changes_since(self.stored_in, since, shapes=shapes, of_blocks=shapes)
        )


def seen_by(snapshot: Snapshot, scan: ViewSpec) -> Snapshot:
    """The snapshot in which a scan's measures are to be looked up."""
    if scan.formula is None:
        return snapshot
    measure = measure_of(snapshot, scan.formula, next(iter(scan.selection.measures or ())))
    chosen = in_any([measure.members], len(snapshot.series))
    groups = Groups.of(snapshot.series, chosen & scan.selection.labelled_in(snapshot), None)
    operands = [each for each in variables(scan.formula) if isinstance(each, MeasureValue)]
    # Like readings, its values are there before their tick has ended: a cuboid takes them in once.
    inputs, on_disk = list[Feed](), replace(snapshot.on_disk(), is_settled=False)
    for each in operands:
        rollup = Rollup(agg=each.agg)
        own = ViewSpec(
            Selection((each.name,)), (rollup,), scan.accuracy if rollup.aggregate.error else None
        )
        inputs += bind_scan(on_disk, own, lambda _: groups).values()
    constants = constants_of(snapshot.series, scan.formula, groups)
    feed = combined(scan.formula, operands, inputs, constants, len(groups))
    facts = {each.name: getattr(snapshot, each.name) for each in fields(Snapshot) if each.init}
    facts["measures"] = Measures({measure.name: measure})
    return FormulaSnapshot(**facts, stored_in=snapshot, source=FromCells.of(feed, groups.member))


def measure_of(snapshot: Snapshot, formula: Formula, name: str) -> Measure:
    """The series for which a formula can have a value. With aggregates, any that bears on one."""
    empty = Measure(name, NO_MEMBERS, 0, -1, None)
    stored = {own: snapshot.measures.get(own, empty) for own in measures_of(formula)}
    for own in stored.values():
        empty = empty.with_members(own.series, own.joined)
    present: dict[Variable, np.ndarray] = {
        each: np.isin(empty.series, stored[each.name].series)
        for each in variables(formula)
        if isinstance(each, MeasureValue)
    }
    has = np.broadcast_to(may_have_value(formula, present), empty.series.shape)
    return empty.keeping(has)


def combined(
    formula: Formula,
    operands: Sequence[Variable],
    inputs: list[Feed],
    constants: dict[Variable, np.ndarray],
    width: int,
) -> Combined:
    """A formula over feeds that all have the same groups."""
    needs_all = not any(may_have_value(formula, {each: np.array(False)}) for each in operands)
    return Combined(
        tuple(inputs),
        width,
        formula=formula,
        operands=tuple(operands),
        spreads_from=(None,) * len(inputs),
        constants=constants,
        needs_all=needs_all,
    )


def bind_scan(
    snapshot: Snapshot,
    view: ViewSpec,
    groups_by: GroupsBy,
    measures: list[str] | None = None,
    whole: Windows | None = None,
) -> dict[str, Scan]:
    """A scan's feed for each of its measures, or of some. `whole` is the cell of `window="all"`."""
    snapshot, base, ticks = seen_by(snapshot, view), view.base, snapshot.schema.ticks
    view = replace(view, selection=replace(view.selection, span=_span_of(snapshot, view)))
    groups, approximate = groups_by(base.first_by), view.accuracy is not None
    panes = base.panes(ticks, view.during)
    aggregation = Aggregation(panes, base.aggregate, groups.of_series, groups.position, approximate)
    request = StateRequest(
        snapshot.folder, snapshot.schema, view.selection, aggregation, aggregation.accumulators
    )
    final, across = groups_by(base.by), None
    if then := base.then_across:
        across = Across(then, final.from_finer(groups, groups.selected))
    windowing = Windowing(
        aggregation,
        whole or base.windows(ticks),
        view.during,
        across,
        base.min_count,
        snapshot.awaits_counters,
    )
    formula = snapshot.source if isinstance(snapshot, FormulaSnapshot) else None
    measures = measures or list(view.selection.measures or view.selection.measures_in(snapshot))
    present = [name for name in measures if name in snapshot.measures]
    sources, scans = routes(snapshot, view, groups, present, formula), {}
    for name in measures:
        members = snapshot.measures[name].members if name in sources else NO_MEMBERS
        scans[name] = Scan(
            (),
            len(final.having(members)),
            request=request,
            windowing=windowing,
            view=view,
            measure=name,
            routed=sources.get(name, []),
            held_span=snapshot.extent(name) & view.selection.span,
            until=snapshot.until,
            formula=formula.feed if formula else None,
        )
    if base.aggregate.shares or base.aggregate.needs_previous:
        searches = lookback.among_readings(snapshot, groups, [scans[m] for m in present], formula)
        scans |= {name: replace(scans[name], search=own) for name, own in searches.items()}
    return scans


def _span_of(snapshot: Snapshot, view: ViewSpec) -> Span:
    span, ticks = view.selection.span, snapshot.schema.ticks
    if (
        view.base.aggregate.shares
        and is_finite(span.stop)
        and ticks.floor(span.stop) == span.stop - 1
    ):
        span = Span(span.start, ticks.ceil(span.stop))  # a last instant stands for its tick
    if view.base.window == ALL:  # it never ends, so a schedule sees it as far as the watermark
        span &= Span(-FOREVER, ticks.floor(snapshot.until))
    return span
