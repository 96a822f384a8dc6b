"""Runs rules and commits what they find. An alert commits with its rule's state and deliveries."""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamcube.cluster.delivery.actions import hearing_ends
from streamcube.cluster.history import error_text
from streamcube.cluster.rules.evaluator import Evaluator
from streamcube.cluster.rules.ledger import Ledger
from streamcube.cluster.rules.restarts import LONG_AGO, Restart
from streamcube.cluster.rules.sources import Progress
from streamcube.cluster.rules.spec import RuleSpec
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.specs import to_json
from streamcube.cube.store.alerts import Episode, RuleUpdate
from streamcube.cube.store.change import Change
from streamcube.cube.store.compaction import compact
from streamcube.cube.store.deliveries import Audience
from streamcube.cube.store.events import Events, read_events, write_events
from streamcube.cube.store.files import overlapping
from streamcube.cube.store.snapshot import Log, Rule
from streamcube.cube.store.store import FILES_LOCK, TABLES_LOCK, Session, Store, storage_errors
from streamcube.cube.timeline.spans import FOREVER, Span

MOST_AT_ONCE = 100
"""Each rule's lock is an open file."""
_SECONDS_TO_COMMIT = 0.25
"""Rules commit together, but no new alert waits longer than this for the others."""
Pair = tuple[Episode | None, Episode | None]


@dataclass
class Outcome:
    """By rule."""

    seconds: dict[str, float] = field(default_factory=dict)
    failures: dict[str, Exception] = field(default_factory=dict)
    open_cells: dict[str, Span] = field(default_factory=dict)

    @property
    def warnings(self) -> list[str]:
        return [
            f"The rule {name!r} failed, and will be tried again. {error}"
            for name, error in self.failures.items()
        ]


class _Step(NamedTuple):
    before: Progress
    update: RuleUpdate


def evaluate(
    store: Store, session: Session, names: list[str], restart: Restart = LONG_AGO
) -> Outcome:
    """Evaluate rules in this order. One that fails stops no other. The caller holds their locks."""
    outcome, steps, due = Outcome(), dict[str, _Step](), float("inf")
    evaluator = Evaluator(store, session.seeing(store.snapshot()), {}, restart)
    for name in names:
        if name not in evaluator.specs:
            continue  # it has been dropped
        reads_others = "alerts" in evaluator.specs[name].reads or evaluator.parents(name)
        if steps and (reads_others or time.monotonic() > due):
            _commit(evaluator, steps, outcome)
            steps, due = {}, float("inf")
        if reads_others:
            evaluator = Evaluator(store, session.seeing(store.snapshot()), {}, restart)
        began = time.monotonic()
        try:
            with storage_errors(store.folder):
                if name in evaluator.specs and (step := _step(evaluator, name)):
                    steps[name] = step
                    if _new_events(step.update.episodes):
                        due = min(due, time.monotonic() + _SECONDS_TO_COMMIT)
        except Exception as error:  # whatever is wrong with one rule must not stop the others
            outcome.failures[name] = error
        outcome.seconds[name] = time.monotonic() - began
        outcome.open_cells |= evaluator.open_cells
    _commit(evaluator, steps, outcome)
    with suppress(StreamCubeError):  # on a full disk, which is reported by itself
        _record(store, names, outcome)
    return outcome


def _record(store: Store, names: list[str], outcome: Outcome) -> None:
    """Keep each rule's failures in a row, so that every process can report them."""
    had_failed = {name for (name,) in store.select("select rule from rule_failures")}
    recovered = had_failed.intersection(names) - outcome.failures.keys()
    if recovered or outcome.failures:
        with store.catalog.writing(durable=False) as database:
            database.executemany("delete from rule_failures where rule = ?", zip(recovered))
            database.executemany(
                "insert into rule_failures select name, 1, ? from rules where name = ?"
                " on conflict do update set failures = failures + 1, error = excluded.error",
                [(error_text(store, error), name) for name, error in outcome.failures.items()],
            )


def rule_update(name: str, spec: RuleSpec, progress: Progress) -> RuleUpdate:
    hear_end = spec.then if spec.resolved else hearing_ends(spec.then, spec.hear_end)
    audience = Audience(spec.then, hear_end, spec.priority)
    return RuleUpdate(Rule(name, to_json(spec), list(spec.reads)), vars(progress), audience)


def _step(evaluator: Evaluator, name: str) -> _Step | None:
    if (before := evaluator.progress_if_any(name)) is None:
        return None
    progress, ledger = replace(before), Ledger(evaluator.store, name)
    has_revised = evaluator.step(name, progress, ledger)
    episodes = tuple(ledger.changes())
    if not episodes and not has_revised and progress == before:
        return None
    progress.version = evaluator.snapshot.version
    update = rule_update(name, evaluator.specs[name], progress)
    return _Step(before, replace(update, episodes=episodes))


def _commit(evaluator: Evaluator, steps: dict[str, _Step], outcome: Outcome) -> None:
    if not steps:
        return
    store, session = evaluator.store, evaluator.session
    has_events = any(_new_events(step.update.episodes) for step in steps.values())
    try:
        # Adding and dropping a rule take both locks. Only its log needs the one for files.
        with (
            storage_errors(store.folder),
            store.changing(session, FILES_LOCK if has_events else TABLES_LOCK) as change,
        ):
            for name, (before, update) in steps.items():
                is_same = change.base.rules.get(name) == evaluator.snapshot.rules[name]
                if is_same and evaluator.progress_if_any(name) == before:
                    change.rules[name] = update
                    _publish(change, session, name, update.episodes)
            if has_events:
                compact(change, session, ("events",), eager=False)
    except Exception as error:
        if len(steps) == 1:
            outcome.failures[next(iter(steps))] = error
            return
        for name, step in steps.items():  # the fault may be one rule's, such as a damaged log
            _commit(evaluator, {name: step}, outcome)


def _new_events(episodes: tuple[Pair, ...]) -> list[tuple[str, int | None, int]]:
    """The series of each alert that is new or has moved, with its old time and its new one."""
    found = []
    for old, new in episodes:
        was = old.alert.time if old and old.alert else None
        if new and new.alert and new.alert.time != was:
            found.append((new.series, was, new.alert.time))
    return found


def _publish(change: Change, session: Session, name: str, episodes: tuple[Pair, ...]) -> None:
    """Tell other rules what has changed, and put each firing in the rule's event log."""
    if (changed := min(map(_changed_from, episodes), default=FOREVER)) < FOREVER:
        change.mark_log_dirty(name, [Span(changed, FOREVER)], shape_only=True)
    if not (fired := _new_events(episodes)):
        return
    base, moved = change.base, {(series, was) for series, was, _ in fired if was is not None}
    times = pa.array(np.array([time for _, _, time in fired], "datetime64[us]"))
    streams, items = [series for series, _, _ in fired], [name] * len(fired)
    new = Events.from_arrow(pa.table({"time": times, "stream": streams, "item": items}))
    every = [*new.span, *(time + end for _, time in moved for end in (0, 1))]
    files = overlapping(base.files_of("events", name), span := Span(min(every), max(every)))
    old = [read_events(base.folder, file) for file in files]
    both = Events.concat([*(_without(moved, events) if moved else events for events in old), new])
    change.swap(files, write_events(session.workspace, name, both[both.distinct_rows()]))
    change.mark_log_dirty(name, [span])
    # A firing has waited for its watermark already, so the log's own does not hold it back.
    newest = new.span.stop - 1 + base.schema.lateness.nominal
    change.logs[name] = Log(name, max(newest, base.logs[name].newest))


def _without(moved: set[tuple[str, int]], events: Events) -> Events:
    keys = zip(events.to_arrow()["stream"].to_pylist(), events.time.tolist(), strict=True)
    return events[np.flatnonzero([key not in moved for key in keys])]


def _changed_from(pair: Pair) -> int:
    """Where an episode that has fired first differs from what it was."""
    fired = [each for each in pair if each and each.alert and each.is_current]
    if len(fired) == 2 and fired[0].time == fired[1].time:
        old, new = fired
        is_same = (old.end_time, old.is_open) == (new.end_time, new.is_open)
        return FOREVER if is_same else min(old.end_time, new.end_time)
    return min((each.time for each in fired), default=FOREVER)
