"""Orders a cube's rules, and evaluates any of them on one snapshot."""

import json
from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from streamcube.cluster.rules.conditions import Condition
from streamcube.cluster.rules.episodes import Episodes
from streamcube.cluster.rules.patterns import Chain, Combination
from streamcube.cluster.rules.results import source_of
from streamcube.cluster.rules.silence import SilentFeed
from streamcube.cluster.rules.sources import Progress, RuleSource
from streamcube.cluster.rules.spec import Pattern, RuleSpec, Silence, micros
from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.events.spec import EventsSpec, StoredEvents
from streamcube.cube.plan import QuerySpec
from streamcube.cube.specs import from_json
from streamcube.cube.sql.spec import SqlSpec
from streamcube.cube.store.alerts import Alert
from streamcube.cube.store.store import Session, Store
from streamcube.cube.tables import BUILT_IN, find_table, tables_read
from streamcube.cube.timeline.clock import now
from streamcube.cube.timeline.spans import FOREVER, is_finite


class Evaluator:
    """The stored rules, with `drafts` in place of any of the same names."""

    def __init__(self, store: Store, session: Session, drafts: Mapping[str, RuleSpec]) -> None:
        self.store, self.session = store, session.seeing(session.snapshot.settled())
        self.snapshot = self.session.snapshot
        stored = {name: from_json(rule.spec) for name, rule in self.snapshot.rules.items()}
        self.specs: dict[str, RuleSpec] = stored | dict(drafts)
        self._names = {name.casefold(): name for name in self.specs}

    def in_order(self) -> list[str]:
        """The names, each after the rules that it reads, and otherwise by priority."""
        sorter = TopologicalSorter({name: self.parents(name) for name in self.specs})
        try:
            sorter.prepare()
        except CycleError as cycle:
            path = " watches ".join(map(repr, reversed(cycle.args[1])))
            raise StreamCubeError(f"A rule cannot depend on itself: {path}.") from None
        order, ready = list[str](), list[str]()
        while ready := [*ready, *sorter.get_ready()]:
            order.append(min(ready, key=self._rank))
            ready.remove(order[-1])
            sorter.done(order[-1])
        return order

    def families(self) -> list[list[str]]:
        """The rules that build on one another, and so are evaluated together, each in order."""
        order, family = self.in_order(), {name: {name} for name in self.specs}
        for name in order:
            joined = family[name].union(*(family[parent] for parent in self.parents(name)))
            family |= dict.fromkeys(joined, joined)
        in_order = (tuple(other for other in order if other in family[name]) for name in order)
        return [list(names) for names in dict.fromkeys(in_order)]

    def is_due_by_the_clock(self, name: str) -> bool:
        """Whether it would fire though nothing has been committed."""
        progress = self.progress_if_any(name) if self._is_silence(name) else None
        return progress is not None and any(self.source(name).matches(progress))

    def parents(self, name: str) -> list[str]:
        """The rules that it reads, also by way of tables of SQL."""
        reads = self.specs[name].reads
        for read in reads:  # grows as it goes
            if table := find_table(self.snapshot, read):
                reads += [other for other in tables_read(table) if other not in reads]
        return [self._names[read] for read in reads if read in self._names]

    def source(self, name: str) -> RuleSource:
        spec, snapshot = self.specs[self._rule(name)], self.snapshot
        on = spec.on
        condition = Condition(spec.where, snapshot.schema.timezone, confined=spec.confined)
        if isinstance(on, Silence):
            return SilentFeed(snapshot, on)
        if isinstance(on, Pattern):
            return Combination(self, snapshot.series, on, condition)
        if isinstance(on, str) and on.casefold() in self._names:
            return Chain(self, snapshot.series, self._rule(on), condition)
        query = self._named_query(on) if isinstance(on, str) else on
        return source_of(self.session, query, condition)

    def first_progress(self, name: str) -> Progress:
        """Where a new rule starts. Refuses one that cannot work."""
        spec, source = self.specs[name], self.source(name)
        if micros(spec.hold) and source.by_the_clock:
            raise StreamCubeError(
                "An alert on silence ends when it fires, so hold cannot wait for it. "
                "Add a rule on a longer silence."
            )
        progress, dropped = source.first_progress(spec.since), self.snapshot.dropped_before
        if spec.since is not None and source.holds_from(progress) < dropped:
            next(source.matches(replace(progress)), None)  # raises, unless synopses will do
        return progress

    def step(self, name: str, progress: Progress) -> tuple[list[Alert], list[Alert]]:
        """Evaluate a rule from `progress`, and move that on.

        Returns the alerts that fired or grew, and those that fired.
        """
        spec, source, seam = self.specs[name], self.source(name), self.snapshot.seam
        is_ahead = not source.by_the_clock and progress.cursor > max(now(), spec.since or seam)
        if is_finite(seam) and is_ahead:
            # The stray reading that took the horizon into the future took the rule there too.
            progress.cursor = progress.decided = max(seam, spec.since or seam)
        episodes = Episodes(source.cell, micros(spec.hold), micros(spec.clear), progress.latest)
        for matches in source.matches(progress):
            episodes.add(matches)
        if is_finite(source.through):
            progress.decided = max(progress.decided, episodes.undecided_from(source.through))
        if source.is_orderly and is_finite(closed := source.closed_before(progress)):
            episodes.forget_before(closed)
        return sorted(episodes.alerts.values(), key=lambda a: (a.time, a.series)), episodes.fired

    def progress(self, name: str) -> Progress:
        if (progress := self.progress_if_any(self._rule(name))) is None:
            raise StreamCubeError(f"The rule {name!r} has just been dropped.")
        return progress

    def progress_if_any(self, name: str) -> Progress | None:
        rows = self.store.select("select progress from rules where name = ?", name)
        return Progress.from_json(json.loads(rows[0][0])) if rows else None

    def decided(self, name: str) -> int:
        progress = self.progress(name)
        if self._is_silence(name):
            return now() if progress.latest else progress.start
        return progress.decided

    def alerts(self, name: str, ending_from: int, changed_after: int | None = None) -> list[Alert]:
        index = "alerts_by_change" if changed_after else "alerts_by_end"
        rows = self.store.select(
            f"select series, time, end_time, labels, id from alerts indexed by {index}"
            " where rule = ? and end_time >= ? and changed > ? order by time, id",
            self._rule(name),
            ending_from,
            changed_after or 0,
        )
        return [Alert(s, t, end, json.loads(labels), id=n) for s, t, end, labels, n in rows]

    def reach(self, name: str, source: RuleSource) -> int:
        own = micros(self.specs[self._rule(name)].clear)
        return own + source.cells_revised * source.cell.nominal + source.reach

    def changed_from(self, name: str, version: int, grown_from: int) -> int:
        ((first,),) = self.store.select(
            "select min(iif(created > ?2, time, max(time, ?3))) from alerts"
            " indexed by alerts_by_change where rule = ?1 and changed > ?2",
            self._rule(name),
            version,
            max(-FOREVER, grown_from),
        )
        return FOREVER if first is None else first

    def _is_silence(self, name: str) -> bool:
        return isinstance(self.specs[self._rule(name)].on, Silence)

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
        self._runs: dict[str, tuple[Progress, list[Alert]]] = {}
        self._earliest = min(-FOREVER if s.since is None else s.since for s in drafts.values())
        self._drafts = drafts
        self.in_order()

    def decided(self, name: str) -> int:
        return self._run(self._rule(name))[0].decided

    def alerts(self, name: str, ending_from: int, changed_after: int | None = None) -> list[Alert]:
        return [a for a in self._run(self._rule(name))[1] if a.end_time >= ending_from]

    def changed_from(self, name: str, version: int, grown_from: int) -> int:
        return -FOREVER

    def _run(self, name: str) -> tuple[Progress, list[Alert]]:
        if name not in self._runs:
            if self._is_silence(name):
                raise StreamCubeError(
                    f"The rule {name!r} goes by the clock, not by the readings' time, so it has "
                    "no history to try it on."
                )
            since = self._drafts[name].since if name in self._drafts else None
            start = self._earliest if since is None else since
            progress = Progress(start, start)
            self._runs[name] = progress, self.step(name, progress)[0]
        return self._runs[name]
