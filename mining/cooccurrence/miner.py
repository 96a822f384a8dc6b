"""Mines one stretch of a log: one task indexes it, and then each takes some first items."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.events.chunks import Events, in_sorted_order
from streamcube.cube.executor import Executor
from streamcube.cube.plan import check_fits
from streamcube.cube.store.files import Workspace
from streamcube.cube.store.scratch import SharedArray
from streamcube.mining.cooccurrence import dfcp, search
from streamcube.mining.cooccurrence.index import (
    BYTES_PER_EVENT,
    Index,
    build_index,
    open_index,
    save_index,
)
from streamcube.mining.cooccurrence.search import Found, Rules
from streamcube.mining.cooccurrence.spec import CooccurrenceSpec

T = TypeVar("T")
Shared = Index | list[SharedArray]

EVENTS_PER_PART = 100_000
WORK_PER_EVENT = 10
CANDIDATES_PER_PART = 7_000_000
_MOST_PARTS = 16
_MOST_CANDIDATES = 5e9
_KEEPS = {"all": search.ALL, "closed": search.CLOSED, "maximal": search.MAXIMAL}


class InPlace:
    """The executor of a task that mines by itself."""

    def run(
        self, tasks: Sequence[Callable[[], T]], label: str, *, work: int, share: float = 1.0
    ) -> list[T]:
        return [task() for task in tasks]

    def report(self, label: str, done: float) -> None:
        """Its job shows progress by whole tasks."""


@dataclass(frozen=True)
class Mined:
    rows: pa.Table
    stats: Counter[str]


@dataclass(frozen=True)
class Miner:
    spec: CooccurrenceSpec
    columns: pa.Schema
    executor: Executor
    workspace: Workspace | None
    """Where an index is put for other workers to map. Without one it goes with each task."""

    def mine(self, read: Callable[[], Events], events: int, since: int = search.NEVER) -> Mined:
        """The patterns of about so many events, whose witnesses end at `since` or later."""
        check_fits(events, BYTES_PER_EVENT, "Select less time, or use by_period().")
        rules, parts, paths = _rules(self.spec, since), parts_for(events), None
        if self.workspace is not None and parts > 1:
            paths = [self.workspace.scratch_path(".array") for _ in Index._fields]
        task = partial(_index, read, rules.within, self.spec.method != "exact", paths)
        [(index, events, items, streams)] = self.executor.run(
            [task], "Indexing events", work=events, share=0.2
        )
        stats = Counter(events=events)
        if self.spec.method == "exact":
            parts = parts if paths else min(parts, 2)
            found = self._search_parts(index, rules, parts, events * WORK_PER_EVENT)
        else:
            found = self._replay_sizes(index, rules, stats)
        for path in paths or []:
            path.unlink(missing_ok=True)
        check_count(self.spec, sum(len(part.facts) for part in found))
        return Mined(_rows(self.columns, found, items, streams, since), stats)

    def _search_parts(self, index: Shared, rules: Rules, parts: int, work: int) -> list[Found]:
        """Each gets little more than its share of `max_patterns`, so an explosion shows soon.

        If that settles nothing, the parts that ran out are searched again, with all that is left.
        """
        found: dict[int, Found] = {}
        todo, room = (
            list(range(parts)),
            min(rules.max_patterns, rules.max_patterns * 5 // (4 * parts)),
        )
        while todo:
            limited = rules._replace(max_patterns=room)
            tasks = [partial(_search, self.spec, index, limited, n, parts) for n in todo]
            results = self.executor.run(tasks, "Mining patterns", work=work)
            found |= {
                n: r for n, r in zip(todo, results, strict=True) if r.status == search.FINISHED
            }
            todo, certain = (
                [n for n in todo if n not in found],
                sum(len(f.facts) for f in found.values()),
            )
            check_count(self.spec, certain + len(todo) * (room + 1))
            room = rules.max_patterns - certain
        return [found[part] for part in range(parts)]

    def _replay_sizes(self, index: Shared, rules: Rules, stats: Counter[str]) -> list[Found]:
        """The paper's algorithms need a size. Without one, each is tried until none is frequent."""
        found: list[Found] = []
        if rules.keep != search.ALL:  # most of the frequent sets will not be reported
            rules = rules._replace(max_patterns=max(rules.max_patterns, 100_000))
        for size in [rules.size] if rules.size else count(2):
            results = self._replay(index, rules._replace(size=size), stats)
            found += [part for part, _ in results]
            frequent = sum(len(replay.sets) for _, replay in results)
            if frequent > rules.max_patterns:
                raise _too_many_subsets(self.spec)
            check_count(self.spec, sum(len(part.facts) for part in found))
            if not frequent:
                break
        return found

    def _replay(
        self, index: Shared, rules: Rules, stats: Counter[str]
    ) -> list[tuple[Found, dfcp.Replay]]:
        task = partial(_count_candidates, index, rules)
        [(total, at_once)] = self.executor.run([task], "Counting candidates", work=0, share=0)
        if total > _MOST_CANDIDATES:
            raise _too_many_candidates(self.spec, rules)
        parts = max(math.ceil(at_once / CANDIDATES_PER_PART), min(4, parts_for(int(total) // 10)))
        tasks = [partial(_replay, self.spec, index, rules, n, parts) for n in range(parts)]
        share = 1 if self.spec.size else 0.5
        results = self.executor.run(tasks, "Indexing candidates", work=int(total), share=share)
        stats["candidates"] += sum(replay.candidates for _, replay in results)
        stats["peak_entries"] = max(stats["peak_entries"], sum(r.peak for _, r in results))
        return results


def parts_for(events: int) -> int:
    return min(_MOST_PARTS, 1 + events // EVENTS_PER_PART)


def check_count(spec: CooccurrenceSpec, patterns: int) -> None:
    if patterns > spec.max_patterns:
        raise _too_many(spec)


def _rules(spec: CooccurrenceSpec, since: int) -> Rules:
    return Rules(
        within=min(spec.within, spec.period),
        period=spec.period,
        min_streams=spec.min_streams,
        size=spec.size or 0,
        keep=search.ALL if spec.size else _KEEPS[spec.keep],
        max_patterns=spec.max_patterns,
        max_steps=20 * max(spec.max_patterns, 100_000),
        since=since,
    )


def _index(
    read: Callable[[], Events], within: int, in_dictionary_order: bool, paths: list[Path] | None
) -> tuple[Shared, int, pa.Array, pa.Array]:
    events = read().renumbered() if in_dictionary_order else read()
    index = build_index(events, within)
    shared = save_index(index, paths) if paths else index
    return shared, len(events), events.items, events.streams


def _search(spec: CooccurrenceSpec, index: Shared, rules: Rules, part: int, parts: int) -> Found:
    found = search.search(open_index(index), rules, part, parts)
    if found.status == search.TOO_LONG:
        raise StreamCubeError(
            f"The search passed {rules.max_steps:,} frequent sets of one item, which is as far as "
            f"max_patterns={spec.max_patterns:,} lets it go. {_advice(spec)}"
        )
    return found


def _count_candidates(index: Shared, rules: Rules) -> tuple[float, float]:
    return dfcp.count_candidates(open_index(index), rules.size, rules.period)


def _replay(
    spec: CooccurrenceSpec, shared: Shared, rules: Rules, part: int, parts: int
) -> tuple[Found, dfcp.Replay]:
    """Sets are described from the log, so that a dropped candidate never makes a row wrong."""
    index = open_index(shared)
    replay = dfcp.replay(index, rules, spec.epsilon or 0, spec.lam or 0.0, part, parts)
    if replay.status == search.TOO_MANY:
        raise _too_many_subsets(spec)
    if replay.status == search.TOO_LONG:
        raise _too_many_candidates(spec, rules)
    return search.judge(index, rules, replay.sets), replay


def _rows(
    columns: pa.Schema, found: list[Found], items: pa.Array, streams: pa.Array, since: int
) -> pa.Table:
    """Most repeated first; then the strongest, the largest, the earliest, and by items."""
    size, support, repeats, start, end = np.concatenate([part.facts for part in found]).T
    members = _sorted_lists(np.concatenate([part.items for part in found]), size, items)
    witnesses = _sorted_lists(np.concatenate([part.streams for part in found]), support, streams)
    period = [np.full(len(size), since)] if "period" in columns.names else []
    rows = pa.table(
        [*period, members, size, support, repeats, witnesses, start, end], schema=columns
    )
    by_items = pc.rank(pc.binary_join(members, "\0")).to_numpy()
    return rows.take(np.lexsort((by_items, end, -size, -support, -repeats)))


def _sorted_lists(codes: np.ndarray, lengths: np.ndarray, names: pa.Array) -> pa.Array:
    places, used = in_sorted_order(codes, names)
    owners = np.repeat(np.arange(len(lengths)), lengths)
    places = np.sort(owners << 32 | places) & 0xFFFFFFFF
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)), used.take(places))


def _advice(spec: CooccurrenceSpec) -> str:
    fewer = {"all": "use keep='closed', ", "closed": "use keep='maximal', ", "maximal": ""}
    other = "leave out size= to get closed sets, " if spec.size else fewer[spec.keep]
    return (
        f"Raise min_streams= above {spec.min_streams}, shorten within= or period=, "
        f"{other}or raise max_patterns=."
    )


def _too_many(spec: CooccurrenceSpec) -> StreamCubeError:
    return StreamCubeError(f"There are more than {spec.max_patterns:,} patterns. {_advice(spec)}")


def _too_many_subsets(spec: CooccurrenceSpec) -> StreamCubeError:
    if spec.size or spec.keep == "all":
        return _too_many(spec)
    return StreamCubeError(
        f"method={spec.method!r} lists every frequent subset, and there are more than "
        "max_patterns= allows. Use method='exact', give size=, or raise min_streams=."
    )


def _too_many_candidates(spec: CooccurrenceSpec, rules: Rules) -> StreamCubeError:
    return StreamCubeError(
        f"method={spec.method!r} would have to list too many candidates of size {rules.size}. "
        "Use method='exact', shorten within=, or give a smaller size=."
    )
