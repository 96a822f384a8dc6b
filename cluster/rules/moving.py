"""Carries rules along with a move. An episode that is under way goes on under its new name."""

from dataclasses import replace

from streamcube.cluster.following import Follower, view_in
from streamcube.cluster.rules.book import Book
from streamcube.cluster.rules.spec import RuleSpec
from streamcube.cube.events.logs import DerivedEvents
from streamcube.cube.regions import JOINT, Naming
from streamcube.cube.specs import from_json, parts_of, to_json
from streamcube.cube.store.alerts import Alert, RuleUpdate
from streamcube.cube.store.change import Change
from streamcube.cube.store.snapshot import Rule
from streamcube.cube.store.store import Session, Store
from streamcube.cube.table_names import Names, Renames
from streamcube.cube.timeline.spans import FOREVER
from streamcube.cube.views.spec import ViewSpec
from streamcube.mining.correlation.spec import CorrelationSpec
from streamcube.reduction.hierarchy import natural_key


def move_rules(store: Store, change: Change, session: Session, follower: Follower) -> None:
    move = follower.move
    if not (move.labels or move.renamed):
        return
    book, renames_of = Book(store, session.seeing(change.base), {}), dict[str, Renames]()
    naming = Naming.of(change.base.series)
    for name in book.in_order():
        spec, owner = book.specs[name], f"rule {name!r}"
        query = _watched(book, spec)
        where = follower.condition(spec, query if isinstance(query, ViewSpec) else None, owner)
        new = replace(spec, on=follower.follow(spec.on, owner), where=where)
        renames = _renames(follower, query, owner)
        for parent in book.parents(name):
            renames = renames | renames_of[parent]
        renames_of[name] = renames
        progress, alerts = book.progress(name), []
        latest = dict(progress.latest)
        for alert in book.alerts(name, -FOREVER) if renames else ():
            series = _renamed(alert.series, renames, query, naming)
            if series != alert.series and _is_during(follower, alert):
                given = {
                    k: v for k, v in move.labels.items() if k in alert.labels or f'{k}="' in series
                }
                labels = {k: v for k, v in (alert.labels | given).items() if v or k not in given}
                alerts.append(replace(alert, series=series, labels=labels))
        for old, episode in progress.latest.items():
            if (series := _renamed(old, renames, query, naming)) != old:
                # A rule on SQL may see the old name again, in a log or a table that keeps it.
                if view_in(query) and move.selection.span.stop > episode.last:
                    del latest[old]
                latest[series] = max(episode, latest.get(series, episode), key=lambda e: e.last)
        if new != spec or alerts or latest != progress.latest:
            rule, state = (
                Rule(name, to_json(new), new.reads),
                vars(replace(progress, latest=latest)),
            )
            change.rules[name] = RuleUpdate(
                rule, state, new.then, new.priority, renamed=tuple(alerts)
            )


def _watched(book: Book, spec: RuleSpec) -> object:
    if not isinstance(spec.on, str):
        return spec.on
    tables = {name.casefold(): table for name, table in book.snapshot.tables.items()}
    return from_json(tables[spec.on.casefold()].spec) if spec.on.casefold() in tables else None


def _renames(follower: Follower, query: object, owner: str) -> Renames:
    names = (
        follower.names
        if (view := view_in(query)) is None
        else Names.of(
            follower.regrouping(view, follower.follow(view, owner)), follower.move.members
        )
    )
    columns = ["region", "series", "a"]
    for part in parts_of(query):
        columns += [part.stream, part.item] if isinstance(part, DerivedEvents) else []
    return {old: new for column in columns for old, new in names.in_column(column).items()}


def _renamed(name: str, renames: Renames, query: object, naming: Naming) -> str:
    if name in renames:
        return renames[name] or name
    old = naming.members(name)
    new = [renames.get(part) or part for part in old]
    is_ordered = any(isinstance(part, CorrelationSpec) for part in parts_of(query))
    return JOINT.join(sorted(new, key=natural_key) if is_ordered and new != old else new)


def _is_during(follower: Follower, alert: Alert) -> bool:
    span = follower.move.selection.span
    return span.start <= alert.end_time < span.stop
