"""Mines one stretch of a log: it is indexed, and then each task takes some first items."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np
import pyarrow as pa

from streamcube.cube.errors import StreamCubeError, TooManyPatternsError
from streamcube.cube.events.plan import EventPiece, read_pieces
from streamcube.cube.executor import Executor
from streamcube.cube.plan import check_fits
from streamcube.cube.store.files import Workspace
from streamcube.cube.store.scratch import scratch_space
from streamcube.mining.cooccurrence import dfcp, search
from streamcube.mining.cooccurrence.index import BYTES_PER_EVENT, EventIndex, build_index
from streamcube.mining.cooccurrence.neighbours import candidate_items
from streamcube.mining.cooccurrence.records import in_order
from streamcube.mining.cooccurrence.segments import Ranks
from streamcube.mining.cooccurrence.shards import SHORTER, SharedIndex, shared_index
from streamcube.mining.cooccurrence.shuffle import ranks_of
from streamcube.mining.cooccurrence.spec import (
    ALL,
    NEVER,
    TOO_LONG,
    TOO_MANY,
    CooccurrenceSpec,
    Limits,
)

EVENTS_PER_PART = 100_000
WORK_PER_EVENT = 10
CANDIDATES_PER_EVENT = 100
"""Indexing so many takes about as long as the exact search of an event."""
_SCREENED_PER_SEARCHED = 5
"""Searching an event takes at least as long as screening so many."""
_MOST_PARTS = 16
_MOST_CANDIDATES = 5e10


class LocalIndex:
    """An index that each task builds for itself, unless it runs where one has been built."""

    def __init__(self, pieces: list[EventPiece], limits: Limits) -> None:
        self._given = pieces, limits
        self._built: tuple[EventIndex, pa.Array, pa.Array] | None = None

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return LocalIndex, self._given

    def open(self) -> tuple[EventIndex, pa.Array, pa.Array]:
        """The index, and the names of its items and streams."""
        if self._built is None:
            pieces, limits = self._given
            check_fits(sum(piece.rows for piece in pieces), BYTES_PER_EVENT, SHORTER)
            events = read_pieces(pieces)
            self._built = build_index(events, limits.within), events.items, events.streams
        return self._built

    @property
    def events(self) -> int:
        return len(self.open()[0].time)

    def firsts(self, part: int, parts: int) -> np.ndarray:
        return candidate_items(self.open()[0], self._given[1].min_streams, slice(part, None, parts))


@dataclass(frozen=True)
class MinedRows:
    rows: pa.Table
    stats: Counter[str]


@dataclass(frozen=True)
class _Tasks:
    """What workers do with an index. Each task takes one `part` of the first items."""

    spec: CooccurrenceSpec
    columns: pa.Schema
    log: LocalIndex | SharedIndex

    def search(self, limits: Limits, part: int, parts: int) -> MinedRows | None:
        """The rows of the exact search, or None if there are too many."""
        index, items, streams = self.log.open()
        found = search.search(index, limits, self.log.firsts(part, parts))
        if found.status == TOO_LONG:
            raise TooManyPatternsError(
                f"The search passed {limits.max_steps:,} frequent sets of one item, which is as "
                f"far as max_patterns={self.spec.max_patterns:,} lets it go. {_advice(self.spec)}"
            )
        if found.status == TOO_MANY:
            return None
        rows = found.rows(self.columns, items, streams, limits.since)
        return MinedRows(rows, Counter(events=self.log.events))

    def count_candidates(self, limits: Limits) -> float:
        return float(dfcp.count_candidates(self.log.open()[0], limits))

    def replay(self, limits: Limits, part: int, parts: int) -> MinedRows:
        """The rows of DFCP. They are measured in the log, so MDFCP never makes one wrong."""
        spec, (index, items, streams) = self.spec, self.log.open()
        limits = limits._replace(size=min(limits.size, len(index.offsets) + 1))  # none is larger
        ranks = Ranks(ranks_of(items), ranks_of(streams))
        epsilon = min(spec.epsilon or 0, len(index.time)) if spec.lam else 0
        rule = dfcp.PCondition(epsilon, float(spec.lam or 0))
        firsts = np.flatnonzero(ranks.items)[part::parts].copy()
        status, members, candidates, peak = dfcp.replay(index, ranks, limits, rule, firsts)
        if status == TOO_MANY:
            raise _too_many_subsets(spec)
        if status == TOO_LONG:
            raise _too_many_candidates(spec, limits)
        sets = np.reshape(members, (-1, limits.size))
        found = search.check_sets(index, limits, sets)
        stats = Counter(events=self.log.events, frequent=len(sets))
        stats.update(candidates=candidates, peak_entries=peak)
        return MinedRows(found.rows(self.columns, items, streams, limits.since), stats)


@dataclass(frozen=True)
class PatternMiner:
    """Chooses the method and the index, cuts the work into tasks, and gathers their rows."""

    spec: CooccurrenceSpec
    columns: pa.Schema
    executor: Executor
    workspace: Workspace | None
    """Where workers can build one index together, if it can be written."""

    def mine(self, pieces: list[EventPiece], since: int = NEVER) -> MinedRows:
        """The patterns whose best spans end at `since` or later."""
        limits, events = self.spec.limits(since), sum(piece.rows for piece in pieces)
        with ExitStack() as stack:
            log: LocalIndex | SharedIndex = LocalIndex(pieces, limits)
            load, parts = events, min(parts_for(events), 2)
            if self.workspace and self.workspace.lease and parts > 1:
                workspace = stack.enter_context(scratch_space(self.workspace))
                log = shared_index(self.executor, workspace, pieces, limits)
                load = min(events, log.candidate_events * _SCREENED_PER_SEARCHED)
                parts = parts_for(load)
            tasks = _Tasks(self.spec, self.columns, log)
            if self.spec.method == "exact":
                mined = self._search(tasks, limits, parts, load)
            else:
                mined = self._replay_sizes(tasks, limits)
        return MinedRows(in_order(mined.rows), mined.stats)

    def _search(self, tasks: _Tasks, limits: Limits, parts: int, events: int) -> MinedRows:
        """Run the exact search in `parts` tasks.

        Each gets little more than its share of `max_patterns`, so an explosion shows soon. If that
        settles nothing, the parts that ran out are searched again, with all that is left.
        """
        found: list[MinedRows] = []
        todo = list(range(parts))
        room = min(limits.max_patterns, limits.max_patterns * 5 // (4 * parts))
        while todo:
            own = limits._replace(max_patterns=room)
            searches = [partial(tasks.search, own, part, parts) for part in todo]
            results = self.executor.run(searches, "Mining patterns", work=events * WORK_PER_EVENT)
            found += [result for result in results if result]
            todo = [part for part, result in zip(todo, results, strict=True) if not result]
            certain = sum(len(part.rows) for part in found)
            check_count(self.spec, certain + len(todo) * (room + 1))
            room = limits.max_patterns - certain
        return MinedRows(pa.concat_tables(part.rows for part in found), found[0].stats)

    def _replay_sizes(self, tasks: _Tasks, limits: Limits) -> MinedRows:
        """Run DFCP or MDFCP for the size asked, or for each size until no set is frequent."""
        tables, stats = [], Counter[str]()
        if limits.keep != ALL:  # most of the frequent sets will not be reported
            limits = limits._replace(max_patterns=max(limits.max_patterns, 100_000))
        for size in [limits.size] if limits.size else count(2):
            results = self._replay(tasks, limits._replace(size=size))
            tables += [part.rows for part in results]
            tally = sum((part.stats for part in results), Counter[str]())
            stats["events"] = results[0].stats["events"]
            stats["candidates"] += tally["candidates"]
            stats["peak_entries"] = max(stats["peak_entries"], tally["peak_entries"])
            if tally["frequent"] > limits.max_patterns:
                raise _too_many_subsets(self.spec)
            check_count(self.spec, sum(map(len, tables)))
            if not tally["frequent"]:
                break
        return MinedRows(pa.concat_tables(tables), stats)

    def _replay(self, tasks: _Tasks, limits: Limits) -> list[MinedRows]:
        counting = partial(tasks.count_candidates, limits)
        [total] = self.executor.run([counting], "Counting candidates", work=0, share=0)
        if total > _MOST_CANDIDATES:
            raise _too_many_candidates(self.spec, limits)
        parts = parts_for(int(total) // CANDIDATES_PER_EVENT)
        replays = [partial(tasks.replay, limits, part, parts) for part in range(parts)]
        share = 1 if self.spec.size else 0.5
        return self.executor.run(replays, "Indexing candidates", work=int(total), share=share)


def parts_for(events: int) -> int:
    return min(_MOST_PARTS, 1 + events // EVENTS_PER_PART)


def check_count(spec: CooccurrenceSpec, patterns: int) -> None:
    if patterns > spec.max_patterns:
        raise _too_many(spec)


def _advice(spec: CooccurrenceSpec) -> str:
    fewer = {"all": "use keep='closed', ", "closed": "use keep='maximal', ", "maximal": ""}
    other = "leave out size= to get closed sets, " if spec.size else fewer[spec.keep]
    return (
        f"Raise min_streams= above {spec.min_streams}, shorten within= or period=, "
        f"{other}or raise max_patterns=."
    )


def _too_many(spec: CooccurrenceSpec) -> StreamCubeError:
    return TooManyPatternsError(
        f"There are more than {spec.max_patterns:,} patterns. {_advice(spec)}"
    )


def _too_many_subsets(spec: CooccurrenceSpec) -> StreamCubeError:
    if spec.size or spec.keep == "all":
        return _too_many(spec)
    return StreamCubeError(
        f"method={spec.method!r} lists every frequent subset, and there are more than "
        "max_patterns= allows. Use method='exact', give size=, or raise min_streams=."
    )


def _too_many_candidates(spec: CooccurrenceSpec, limits: Limits) -> StreamCubeError:
    return StreamCubeError(
        f"method={spec.method!r} would have to list too many candidates of size {limits.size}. "
        "Use method='exact', shorten within=, or give a smaller size=."
    )
