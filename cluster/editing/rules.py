"""Carries rules through an edit. An episode that is under way goes on under its new name."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from streamcube.cluster.editing.queries import QueryRewriter, view_in
from streamcube.cluster.rules.evaluator import Evaluator
from streamcube.cluster.rules.running import rule_update
from streamcube.cluster.rules.spec import RuleSpec
from streamcube.cube.editing.rows import Names, Renames
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.events.spec import DerivedEvents
from streamcube.cube.plan import plan_of
from streamcube.cube.regions import JOINT, Naming
from streamcube.cube.specs import from_json, parts_of
from streamcube.cube.store.alerts import Episode, read_episodes
from streamcube.cube.store.change import Change
from streamcube.cube.store.store import Session, Store
from streamcube.cube.tables import find_table
from streamcube.cube.timeline.spans import Span
from streamcube.cube.views.selection import Selection
from streamcube.cube.views.spec import ViewSpec
from streamcube.reduction.hierarchy import natural_key


def move_rules(store: Store, change: Change, session: Session, rewriter: QueryRewriter) -> None:
    if not (rewriter.move.labels or rewriter.move.renamed):
        return
    evaluator, renamers = Evaluator(store, session.seeing(change.base), {}), dict[str, _Renamer]()
    for name in evaluator.in_order():
        spec, owner = evaluator.specs[name], f"rule {name!r}"
        query = _watched(evaluator, spec)
        view = query if isinstance(query, ViewSpec) else None
        where, clear_when = (
            rewriter.condition(text, view, owner) for text in (spec.where, spec.clear_when)
        )
        new = replace(spec, on=rewriter.rewrite(spec.on, owner), where=where, clear_when=clear_when)
        parents = [renamers[parent] for parent in evaluator.parents(name)]
        renamers[name] = renamer = _Renamer(evaluator.session, rewriter, query, owner, parents)
        episodes, alerts = renamer.followed(
            read_episodes(store.select, name, "true") if renamer.renames else []
        )
        progress = evaluator.progress(name)
        heard = {renamer.renamed(series): own for series, own in progress.heard.items()}
        if new != spec or episodes or heard != progress.heard:
            progress.heard = heard
            change.rules[name] = replace(
                rule_update(name, new, progress), episodes=episodes, renamed=alerts
            )


def _watched(evaluator: Evaluator, spec: RuleSpec) -> object:
    if not isinstance(spec.on, str):
        return spec.on
    table = find_table(evaluator.snapshot, spec.on)
    return table and from_json(table.spec)


class _Renamer:
    def __init__(
        self,
        session: Session,
        rewriter: QueryRewriter,
        query: object,
        owner: str,
        parents: list["_Renamer"],
    ) -> None:
        move, view = rewriter.move, view_in(query) or ViewSpec(Selection())
        regrouping = rewriter.regrouping(view, rewriter.rewrite(view, owner))
        names, columns = Names.of(regrouping, move.members), ["region", "series", "a"]
        for part in parts_of(query):
            columns += [part.stream, part.item] if isinstance(part, DerivedEvents) else []
        renames = {old: new for column in columns for old, new in names.in_column(column).items()}
        others = set(view.selection.measures_in(move.before)) - set(move.measures)
        having = (regrouping.old.having(move.before.measures[name].members) for name in others)
        groups = np.concatenate([np.empty(0, np.int64), *having])
        remaining = set(regrouping.old.names.take(groups).to_pylist())
        remaining |= renames.keys() if move.selection.filters_values else set()
        if parents:  # then its names are theirs
            renames |= {old: new for parent in parents for old, new in parent.renames.items()}
            remaining = set().union(*(parent.remaining for parent in parents))
        self.session, self.move, self.query = session, move, query
        self.renames: Renames = renames
        self.remaining: set[str] = remaining
        """Old names that keep some of their readings, even within the move's time."""

    def followed(self, stored: list[Episode]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The episodes that change, and the alerts that get other names.

        An episode that moves only in part lends its alert to the new name, so it fires no more.
        """
        episodes, alerts = list[tuple[Episode | None, Episode]](), []
        for old in stored:
            if (name := self.renamed(old.series)) == old.series:
                continue
            if self._has_moved(old.series, old.end_time):
                episodes.append((old, replace(old, series=name)))
                if old.alert is not None:
                    alerts.append((old.alert.id, name, self._relabelled(old.alert.labels, name)))
            elif old.alert is not None and self.move.selection.span.overlaps(
                Span(old.time, old.until)
            ):
                lent = replace(old, series=name, is_open=False, is_current=False, id=None)
                episodes.append((None, lent))
        return tuple(episodes), tuple(alerts)

    def _relabelled(self, labels: dict[str, str], series: str) -> dict[str, str]:
        own = self.move.labels.items()
        given = {name: text for name, text in own if name in labels or f'{name}="' in series}
        return {name: text for name, text in (labels | given).items() if text or name not in given}

    def _has_moved(self, name: str, time: int) -> bool:
        span = self.move.selection.span
        return span.start <= time < span.stop and name not in self.remaining

    def renamed(self, name: str) -> str:
        if name in self.renames:
            return self.renames[name] or name
        old = self._naming.members(name)
        new = [self.renames.get(member) or member for member in old]
        if len(new) > 1 and new != old and self._is_unordered:
            new.sort(key=natural_key)
        return JOINT.join(new)

    @cached_property
    def _is_unordered(self) -> bool:
        with suppress(StreamCubeError):  # a rule that fails anyway must not stand in the way
            if view_in(self.query):
                return plan_of(self.query, self.session).description.is_unordered
        return False

    @cached_property
    def _naming(self) -> Naming:
        return Naming.of(self.move.before.series)
