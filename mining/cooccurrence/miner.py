"""Mines one stretch of a log: it is indexed, and then each task takes some first items."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np
import pyarrow as pa

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.events.plan import Piece, read_pieces
from streamcube.cube.executor import Executor
from streamcube.cube.plan import check_fits
from streamcube.cube.store.files import Workspace
from streamcube.cube.store.scratch import scratch_space
from streamcube.mining.cooccurrence import dfcp, search
from streamcube.mining.cooccurrence.index import BYTES_PER_EVENT, Index, build_index
from streamcube.mining.cooccurrence.loners import sociable
from streamcube.mining.cooccurrence.rows import in_order, rows_of
from streamcube.mining.cooccurrence.rules import (
    ALL,
    CLOSED,
    MAXIMAL,
    NEVER,
    TOO_LONG,
    TOO_MANY,
    Rules,
)
from streamcube.mining.cooccurrence.shards import SHORTER, SharedIndex, shared_index
from streamcube.mining.cooccurrence.spec import CooccurrenceSpec

EVENTS_PER_PART = 100_000
WORK_PER_EVENT = 10
CANDIDATES_PER_PART = 7_000_000
_LONERS_PER_SOCIABLE = 5
"""Searching an event takes at least as long as screening so many."""
_MOST_PARTS = 16
_MOST_CANDIDATES = 5e9
_KEEPS = {"all": ALL, "closed": CLOSED, "maximal": MAXIMAL}


class OwnIndex:
    """An index that each task builds for itself, unless it runs where one has been built."""

    def __init__(self, pieces: list[Piece], rules: Rules, in_dictionary_order: bool) -> None:
        self._given = pieces, rules, in_dictionary_order
        self._built: tuple[Index, pa.Array, pa.Array] | None = None

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return OwnIndex, self._given

    def open(self) -> tuple[Index, pa.Array, pa.Array]:
        """The index, and the names of its items and streams."""
        if self._built is None:
            pieces, rules, in_dictionary_order = self._given
            check_fits(sum(piece.rows for piece in pieces), BYTES_PER_EVENT, SHORTER)
            events = read_pieces(pieces)
            events = events.renumbered() if in_dictionary_order else events
            self._built = build_index(events, rules.within), events.items, events.streams
        return self._built

    @property
    def events(self) -> int:
        return len(self.open()[0].time)

    def firsts(self, part: int, parts: int) -> np.ndarray:
        return sociable(self.open()[0], self._given[1].min_streams, slice(part, None, parts))


Indexed = OwnIndex | SharedIndex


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
    """Where workers can build one index together."""

    def mine(self, pieces: list[Piece], since: int = NEVER) -> Mined:
        """The patterns whose witnesses end at `since` or later."""
        rules, events = _rules(self.spec, since), sum(piece.rows for piece in pieces)
        is_exact = self.spec.method == "exact"
        if is_exact and self.workspace is not None and parts_for(events) > 1:
            with scratch_space(self.workspace) as workspace:
                shared = shared_index(self.executor, workspace, pieces, rules)
                load = min(events, shared.sociable_events * _LONERS_PER_SOCIABLE)
                mined = self._search_parts(shared, rules, parts_for(load), load)
        elif is_exact:
            own = OwnIndex(pieces, rules, in_dictionary_order=False)
            mined = self._search_parts(own, rules, min(parts_for(events), 2), events)
        else:
            mined = self._replay_sizes(OwnIndex(pieces, rules, in_dictionary_order=True), rules)
        return Mined(in_order(mined.rows), mined.stats)

    def _search_parts(self, log: Indexed, rules: Rules, parts: int, events: int) -> Mined:
        """Each gets little more than its share of `max_patterns`, so an explosion shows soon.

        If that settles nothing, the parts that ran out are searched again, with all that is left.
        """
        found: list[Mined] = []
        todo = list(range(parts))
        room = min(rules.max_patterns, rules.max_patterns * 5 // (4 * parts))
        while todo:
            task = partial(_search, self.spec, self.columns, log, rules._replace(max_patterns=room))
            tasks = [partial(task, part, parts) for part in todo]
            results = self.executor.run(tasks, "Mining patterns", work=events * WORK_PER_EVENT)
            found += [result for result in results if result]
            todo = [part for part, result in zip(todo, results, strict=True) if not result]
            certain = sum(len(part.rows) for part in found)
            check_count(self.spec, certain + len(todo) * (room + 1))
            room = rules.max_patterns - certain
        return Mined(pa.concat_tables(part.rows for part in found), found[0].stats)

    def _replay_sizes(self, log: OwnIndex, rules: Rules) -> Mined:
        """The paper's algorithms need a size. Without one, each is tried until none is frequent."""
        tables, stats = [], Counter[str]()
        if rules.keep != ALL:  # most of the frequent sets will not be reported
            rules = rules._replace(max_patterns=max(rules.max_patterns, 100_000))
        for size in [rules.size] if rules.size else count(2):
            results = self._replay(log, rules._replace(size=size))
            tables += [part.rows for part in results]
            tally = sum((part.stats for part in results), Counter[str]())
            stats["events"] = results[0].stats["events"]
            stats["candidates"] += tally["candidates"]
            stats["peak_entries"] = max(stats["peak_entries"], tally["peak_entries"])
            if tally["frequent"] > rules.max_patterns:
                raise _too_many_subsets(self.spec)
            check_count(self.spec, sum(map(len, tables)))
            if not tally["frequent"]:
                break
        return Mined(pa.concat_tables(tables), stats)

    def _replay(self, log: OwnIndex, rules: Rules) -> list[Mined]:
        counting = partial(_count_candidates, log, rules)
        [(total, at_once)] = self.executor.run([counting], "Counting candidates", work=0, share=0)
        if total > _MOST_CANDIDATES:
            raise _too_many_candidates(self.spec, rules)
        parts = max(math.ceil(at_once / CANDIDATES_PER_PART), min(4, parts_for(int(total) // 10)))
        task = partial(_replay, self.spec, self.columns, log, rules)
        tasks = [partial(task, part, parts) for part in range(parts)]
        share = 1 if self.spec.size else 0.5
        return self.executor.run(tasks, "Indexing candidates", work=int(total), share=share)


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
        keep=ALL if spec.size else _KEEPS[spec.keep],
        max_patterns=spec.max_patterns,
        max_steps=20 * max(spec.max_patterns, 100_000),
        since=since,
    )


def _search(
    spec: CooccurrenceSpec, columns: pa.Schema, log: Indexed, rules: Rules, part: int, parts: int
) -> Mined | None:
    """None if there are more than the rules allow."""
    index, items, streams = log.open()
    found = search.search(index, rules, log.firsts(part, parts))
    if found.status == TOO_LONG:
        raise StreamCubeError(
            f"The search passed {rules.max_steps:,} frequent sets of one item, which is as far as "
            f"max_patterns={spec.max_patterns:,} lets it go. {_advice(spec)}"
        )
    if found.status == TOO_MANY:
        return None
    return Mined(rows_of(columns, found, items, streams, rules.since), Counter(events=log.events))


def _count_candidates(log: OwnIndex, rules: Rules) -> tuple[float, float]:
    return dfcp.count_candidates(log.open()[0], rules.size, rules.period)


def _replay(
    spec: CooccurrenceSpec, columns: pa.Schema, log: OwnIndex, rules: Rules, part: int, parts: int
) -> Mined:
    """Sets are described from the log, so that a dropped candidate never makes a row wrong."""
    index, items, streams = log.open()
    replay = dfcp.replay(index, rules, spec.epsilon or 0, spec.lam or 0.0, part, parts)
    if replay.status == TOO_MANY:
        raise _too_many_subsets(spec)
    if replay.status == TOO_LONG:
        raise _too_many_candidates(spec, rules)
    rows = rows_of(columns, search.judge(index, rules, replay.sets), items, streams, rules.since)
    stats = Counter(events=log.events, frequent=len(replay.sets))
    stats.update(candidates=replay.candidates, peak_entries=replay.peak)
    return Mined(rows, stats)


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
