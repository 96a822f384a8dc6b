"""Orders a cube's rules, and evaluates any of them on one snapshot."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush

from streamcube.cluster.rules.conditions import Condition
from streamcube.cluster.rules.episodes import Timing
from streamcube.cluster.rules.judging import Judge
from streamcube.cluster.rules.ledger import Ledger
from streamcube.cluster.rules.patterns import Chain, Combination
from streamcube.cluster.rules.restarts import LONG_AGO, Restart
from streamcube.cluster.rules.results import SharedPlan, source_of
from streamcube.cluster.rules.silence import SilentFeed, SilentSeries
from streamcube.cluster.rules.sources import Progress, RuleSource
from streamcube.cluster.rules.spec import Pattern, RuleSpec, Silence, micros
from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.events.spec import EventsSpec, StoredEvents
from streamcube.cube.plan import QuerySpec
from streamcube.cube.specs import from_json
from streamcube.cube.sql.spec import SqlSpec
from streamcube.cube.store.alerts import Episode
from streamcube.cube.store.layout import FORMAT_VERSION
from streamcube.cube.store.store import Session, Store
from streamcube.cube.tables import BUILT_IN, find_table, tables_read
from streamcube.cube.timeline.clock import now
from streamcube.cube.timeline.spans import FOREVER, Span, is_finite
from streamcube.cube.views.spec import ViewSpec

_PLANS_KEPT = 16


@lru_cache(maxsize=4096)
def _spec_of(stored: str) -> RuleSpec:
    spec: RuleSpec = from_json(json.loads(stored))
    return spec


class Evaluator:
    """The stored rules, with `drafts` in place of any of the same names."""

    def __init__(
        self,
        store: Store,
        session: Session,
        drafts: Mapping[str, RuleSpec],
        restart: Restart = LONG_AGO,
    ) -> None:
        self.store, self.session = store, session.seeing(session.snapshot.settled())
        self.snapshot = self.session.snapshot
        self._unsettled, self._restart = session, restart
        self._shared = lru_cache(_PLANS_KEPT)(partial(SharedPlan, self.session))
        stored = {
            name: _spec_of(json.dumps(rule.spec)) for name, rule in self.snapshot.rules.items()
        }
        self.specs: dict[str, RuleSpec] = stored | dict(drafts)
        self._names = {name.casefold(): name for name in self.specs}
        self.open_cells: dict[str, Span] = {}
        """For each rule that has taken a step, the first cell that it could not yet judge."""

    def in_order(self) -> list[str]:
        """The names, each after the rules that it reads, and otherwise by priority."""
        sorter = TopologicalSorter({name: self.parents(name) for name in self.specs})
        try:
            sorter.prepare()
        except CycleError as cycle:
            path = " watches ".join(map(repr, reversed(cycle.args[1])))
            raise StreamCubeError(f"A rule cannot depend on itself: {path}.") from None
        order, ready = list[str](), list[tuple[bool, int, str]]()
        while sorter.is_active():
            for name in sorter.get_ready():
                heappush(ready, self._rank(name))
            order.append(heappop(ready)[-1])
            sorter.done(order[-1])
        return order

    @cached_property
    def families(self) -> list[list[str]]:
        """The rules that build on one another, and so are evaluated together, each in order."""
        order, family = self.in_order(), {name: {name} for name in self.specs}
        for name in order:
            joined = family[name].union(*(family[parent] for parent in self.parents(name)))
            family |= dict.fromkeys(joined, joined)
        place = {name: number for number, name in enumerate(order)}
        in_order = (tuple(sorted(family[name], key=place.__getitem__)) for name in order)
        return [list(names) for names in dict.fromkeys(in_order)]

    def reads_only_readings(self, name: str) -> bool:
        """Whether no commit of a table, a log or another rule can change what it finds."""
        return not (self.specs[name].reads or isinstance(self.specs[name].on, SqlSpec))

    def is_due_by_the_clock(self, name: str) -> bool:
        """Whether it would fire though nothing has been committed."""
        return self._silences_due.get(name, FOREVER) <= now()

    @cached_property
    def _silences_due(self) -> dict[str, int]:
        """Kept, as a service asks many times a second, and a rule may watch many series."""
        if self.snapshot.format_version != FORMAT_VERSION:
            return {}
        return {
            name: SilentFeed(self._unsettled, spec.on, self._restart).next_due(progress)
            for name, spec in self.specs.items()
            if isinstance(spec.on, Silence) and (progress := self.progress_if_any(name))
        }

    def parents(self, name: str) -> list[str]:
        """The rules that it reads, also by way of tables of SQL."""
        reads = list(self.specs[name].reads)
        for read in reads:  # grows as it goes
            if table := find_table(self.snapshot, read):
                reads += [other for other in tables_read(table) if other not in reads]
        return [self._names[read] for read in reads if read in self._names]

    def source(self, name: str) -> RuleSource:
        spec, snapshot = self.specs[self._rule(name)], self.snapshot
        on = spec.on
        condition = Condition(
            spec.where, snapshot.schema.timezone, spec.clear_when, confined=spec.confined
        )
        if isinstance(on, Silence):
            return (SilentSeries if on.view else SilentFeed)(self._unsettled, on, self._restart)
        if isinstance(on, Pattern):
            return Combination(self, snapshot.series, on, condition)
        if isinstance(on, str) and on.casefold() in self._names:
            return Chain(self, snapshot.series, self._rule(on), condition)
        query = self._named_query(on) if isinstance(on, str) else on
        named = frozenset[str]() if isinstance(query, ViewSpec) else condition.names
        return source_of(self._shared(query, named), condition, has_stale=spec.stale is not None)

    def first_progress(self, name: str) -> Progress:
        """Where a new rule starts. Refuses one that cannot work."""
        spec, source = self.specs[name], self.source(name)
        if micros(spec.hold) and source.by_the_clock:
            raise StreamCubeError(
                "An alert on silence ends when it fires, so hold cannot wait for it. "
                "Add a rule on a longer silence."
            )
        if spec.clear_when is not None and not source.keeps_verdicts:
            raise StreamCubeError(
                "clear_when needs rows that are false too, as a view has. Use clear= to wait "
                "before the alert ends, or stale= to keep a row's verdict until the next."
            )
        progress, dropped = source.first_progress(spec.since), self.snapshot.dropped_before
        # A rule on other rules has yet to see their alerts.
        progress.version = 0 if isinstance(source, Chain) else self.snapshot.version
        if spec.since is not None and source.holds_from(progress, FOREVER) < dropped:
            next(source.stretches(replace(progress), 0), None)  # raises, unless synopses will do
        return progress

    def step(self, name: str, progress: Progress, ledger: Ledger) -> bool:
        """Evaluate a rule from `progress`, move that on, and revise its episodes in the ledger.

        Returns whether it judged anything that `progress` does not show.
        """
        spec, source = self.specs[name], self.source(name)
        self._unblind(spec, source, progress)
        cell, cursor = source.cell, progress.cursor
        timing = Timing(cell, cell.count(micros(spec.hold)), cell.count(micros(spec.clear)))
        stale = None if spec.stale is None else micros(spec.stale)
        judge, has_revised = Judge(source, timing, stale, ledger, replace(progress)), False
        # A change during a pause that is shorter than `clear` bears on the episode before it.
        lead = judge.pause if timing.clear > 1 else 0
        rereads_always = source.may_forget or source.stands_until_judged
        for span, seen, is_late in source.stretches(progress, lead):
            judge.judge(span, seen, is_late=is_late)
            has_revised |= span.start < cursor and not rereads_always
        judge.restate(self._restart)
        if is_finite(source.through) and not source.by_the_clock:
            waiting = (episode.time for episode in ledger.open() if episode.alert is None)
            progress.decided = min([source.through, *waiting])
            self.open_cells[name] = Span(source.through, int(cell.after(source.through)))
        return has_revised

    def _unblind(self, spec: RuleSpec, source: RuleSource, progress: Progress) -> None:
        """Take a rule back from where a stray reading has carried it, once that is gone."""
        if (
            not source.by_the_clock
            and is_finite(source.through)
            and source.through < progress.cursor
        ):
            if spec.since is None:
                progress.start = min(progress.start, source.through)
            progress.cursor = max(progress.start, source.through)

    def progress(self, name: str) -> Progress:
        if (progress := self.progress_if_any(self._rule(name))) is None:
            raise StreamCubeError(f"The rule {name!r} has just been dropped.")
        return progress

    def progress_if_any(self, name: str) -> Progress | None:
        rows = self.store.select("select progress from rules where name = ?", name)
        return Progress(**json.loads(rows[0][0])) if rows else None

    def decided(self, name: str) -> int:
        return self.source(name).decided(self.progress(name))

    def episodes(self, name: str, since: int) -> list[Episode]:
        return Ledger(self.store, self._rule(name)).fired(since)

    def changed_from(self, name: str, version: int) -> int:
        if not version:
            return -FOREVER
        changed = self.snapshot.log_dirtied(self._rule(name), version, episodes=True)
        return changed[0].start if changed else FOREVER

    def _rank(self, name: str) -> tuple[bool, int, str]:
        """A query of `alerts` may read any other rule, so it comes last."""
        return "alerts" in self.specs[name].reads, -self.specs[name].priority, name

    def _rule(self, name: str) -> str:
        if name.casefold() not in self._names:
            raise unknown("rule", name, self.specs)
        return self._names[name.casefold()]

    def _named_query(self, name: str) -> QuerySpec:
        """The query behind a table or log. Watching that, no rule waits for a table's next run."""
        snapshot = self.snapshot
        if (own := name.casefold()) in BUILT_IN:
            return SqlSpec(f"from {own}", (own,))
        if table := find_table(snapshot, name):
            return from_json(table.spec)
        if log := snapshot.find_log(name):
            return EventsSpec(StoredEvents(log.name))
        names = {*self.specs, *snapshot.tables, *snapshot.logs, *BUILT_IN}
        raise unknown("rule, table or event log", name, sorted(names))


class Replay(Evaluator):
    """Runs rules, and those that they build on, over history. It stores nothing."""

    def __init__(self, store: Store, session: Session, drafts: Mapping[str, RuleSpec]) -> None:
        super().__init__(store, session, drafts)
        self._runs: dict[str, tuple[Progress, Ledger]] = {}
        self._earliest = min(-FOREVER if s.since is None else s.since for s in drafts.values())
        self._drafts = drafts
        self.in_order()

    def progress(self, name: str) -> Progress:
        return self._run(self._rule(name))[0]

    def episodes(self, name: str, since: int) -> list[Episode]:
        return self._run(self._rule(name))[1].fired(since)

    def _run(self, name: str) -> tuple[Progress, Ledger]:
        if name not in self._runs:
            if self.specs[name].is_silence:
                raise StreamCubeError(
                    f"The rule {name!r} goes by the clock, not by the readings' time, so it has "
                    "no history to try it on."
                )
            since = self._drafts[name].since if name in self._drafts else None
            start = self._earliest if since is None else since
            version = 0 if isinstance(self.source(name), Chain) else self.snapshot.version
            run = Progress(start, start, version=version), Ledger(None, name)
            self.step(name, *run)
            self._runs[name] = run
        return self._runs[name]
