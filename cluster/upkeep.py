"""Keeps a cube current: everything at once, or each thing as it falls due."""

import logging
import re
import threading
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from streamcube.cluster.chores import Agenda, Chore, Key, update_table
from streamcube.cluster.engine import Engine
from streamcube.cluster.history import Entry
from streamcube.cluster.housekeeping import keep_house
from streamcube.cluster.rules import actions, watch
from streamcube.cluster.rules.book import Book
from streamcube.cluster.rules.spec import names_read
from streamcube.cluster.runner import Cancelled, Runner
from streamcube.cube import tables
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.retention import advance_watermark
from streamcube.cube.specs import from_json
from streamcube.cube.store.locks import lock_of
from streamcube.cube.store.store import Session, Store

_LOOK_SECONDS = 0.2
_STOP_SECONDS = 1.5
_SLOW_SECONDS = 1.0
_MOST_AT_ONCE = 8
_MOST_SLOW_AT_ONCE = 4
"""Both for each kind of chore."""
_log = logging.getLogger("streamcube")


def refresh(engine: Engine) -> list[str]:
    """Returns warnings. Each table commits by itself, and one that fails stops no other."""
    store = engine.store
    with engine.writing(Entry("refresh")) as session:
        advance_watermark(store, session)
        names, last = tables.in_order_of_need(store.snapshot().tables), _fed_by_rules(store)
        warnings, failures = _update_tables(store, session, [n for n in names if n not in last])
        if _is_any_watched(store, last):  # they run twice, and the second run reports
            _update_tables(store, session, last)
        warnings += _evaluate_rules(store, session)
        more_warnings, more_failures = _update_tables(store, session, last)
        warnings, failures = warnings + more_warnings, failures + more_failures
        waiting = actions.waiting_actions(store, due_only=False)
        on_each = partial(session.executor.report, "Delivering", 0)
        warnings += actions.deliver(store, waiting, due_only=False, on_each=on_each)
        keep_house(store, session, thorough=True)  # last: its failure must hold up no alert
        if failures:
            raise StreamCubeError("\n".join(failures))
    store.shrink()
    return warnings


def keep_current(engine: Engine, stop: threading.Event) -> None:
    """Run what falls due until `stop` is set. Problems go to the `streamcube` logger."""
    crew = _Crew(engine)
    try:
        while not stop.is_set():
            crew.start_due()
            stop.wait(_LOOK_SECONDS)
    finally:
        crew.dismiss()


@dataclass(frozen=True)
class _Run:
    thread: threading.Thread
    runner: Runner
    is_slow: bool


class _Crew:
    """Gives each chore a thread. Those that were slow last time leave room for the others."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._agenda = engine, Agenda(engine)
        self._running: dict[Key, _Run] = {}
        self._began: dict[Key, float] = {}
        self._seconds: dict[Key, float] = {}
        self._problems: dict[Key | None, list[str]] = {}

    def start_due(self) -> None:
        self._running = {key: run for key, run in self._running.items() if run.thread.is_alive()}
        try:
            due = self._agenda.due(self._running)
            for chore in sorted(due, key=lambda chore: self._began.get(chore.key, 0)):
                self._start_if_room(chore)
        except Exception as error:  # the service must outlive whatever goes wrong here
            self._tell(None, [_described(error)], error)
        else:
            self._tell(None, [])

    def dismiss(self) -> None:
        """A step that cannot be interrupted is left to end by itself."""
        for run in self._running.values():
            run.runner.cancelled.set()
        deadline = time.monotonic() + _STOP_SECONDS
        for run in self._running.values():
            run.thread.join(max(0, deadline - time.monotonic()))

    def _start_if_room(self, chore: Chore) -> None:
        is_slow = self._seconds.get(chore.key, 0) > _SLOW_SECONDS
        alike = Counter(r.is_slow for key, r in self._running.items() if key[0] == chore.key[0])
        if alike.total() >= _MOST_AT_ONCE or (is_slow and alike[True] >= _MOST_SLOW_AT_ONCE):
            return
        runner, name = Runner(self._engine.workers), f"streamcube-{chore.key[0]}"
        thread = threading.Thread(target=self._do, args=(chore, runner), name=name, daemon=True)
        self._began[chore.key] = time.monotonic()
        thread.start()
        self._running[chore.key] = _Run(thread, runner, is_slow)

    def _do(self, chore: Chore, runner: Runner) -> None:
        import dask

        try:
            # On the cluster, tasks of a chore that was quick last time go ahead of slower ones.
            with dask.annotate(priority=-int(self._seconds.get(chore.key, 0) / _SLOW_SECONDS)):
                self._tell(chore.key, chore.work(runner))
        except Cancelled:
            pass
        except BaseException as error:  # even an action that calls sys.exit()
            self._agenda.rest(chore.key)
            if not runner.cancelled.is_set():
                self._tell(chore.key, [_described(error)], error)
        self._seconds[chore.key] = time.monotonic() - self._began[chore.key]

    def _tell(
        self, key: Key | None, problems: list[str], error: BaseException | None = None
    ) -> None:
        """A problem that lasts is logged once, though its figures may change."""
        gists = [re.sub(r"\d+", "", problem) for problem in problems]
        trace = None if isinstance(error, StreamCubeError) else error
        for problem, gist in zip(problems, gists, strict=True):
            if gist not in self._problems.get(key, []):
                _log.warning(problem, exc_info=trace)
        self._problems[key] = gists


def _described(error: BaseException) -> str:
    if isinstance(error, StreamCubeError):
        return str(error)
    return f"Keeping the cube current failed, and will be tried again: {error!r}"


def _evaluate_rules(store: Store, session: Session) -> list[str]:
    names = Book(store, session.seeing(store.snapshot()), {}).in_order()
    with ExitStack() as held:
        for lock in sorted(lock_of("rule", name) for name in names):
            held.enter_context(store.locked(session, lock))
        return watch.evaluate(store, session, names)


def _fed_by_rules(store: Store) -> list[str]:
    """The tables that read alerts or a rule's log, also through other tables, in order of need."""
    snapshot, fed = store.snapshot(), []
    sources = {"alerts", *map(str.casefold, snapshot.rules)}
    for name in tables.in_order_of_need(snapshot.tables):
        if sources.intersection(names_read(from_json(snapshot.tables[name].spec))):
            fed.append(name)
            sources.add(name.casefold())
    return fed


def _is_any_watched(store: Store, names: list[str]) -> bool:
    watched = {read for rule in store.snapshot().rules.values() for read in rule.reads}
    return any(name.casefold() in watched for name in names)


def _update_tables(store: Store, session: Session, names: list[str]) -> tuple[list[str], list[str]]:
    warnings, failures = [], []
    for name in names:
        with store.locked(session, lock_of("table", name)):
            own_warnings, own_failures = update_table(store, session, name)
        warnings += own_warnings
        failures += own_failures
    return warnings, failures
