"""The exact miner: depth first through the frequent sets, which alone are extended.

Items are ordered from rare to common, and a set belongs to its first item.
"""

import sys

import numpy as np

from streamcube.mining.cooccurrence.index import FIRST, LAST, PLACE, EventIndex
from streamcube.mining.cooccurrence.neighbours import NeighbourLists, neighbours_of
from streamcube.mining.cooccurrence.occurrences import (
    as_int,
    gallop,
    join,
    order_of,
    single,
    support_of,
)
from streamcube.mining.cooccurrence.projection import item_of, projected
from streamcube.mining.cooccurrence.records import FoundPatterns, add_record
from streamcube.mining.cooccurrence.spec import ALL, CLOSED, FINISHED, TOO_LONG, TOO_MANY, Limits
from streamcube.reduction.compiling import entry, helper, worth_compiling

_SECONDS_PER_EVENT = 2e-5
"""Uncompiled, if the log has few patterns."""
_MOST_WORK_UNCOMPILED = 200_000
"""In neighbours counted or occurrences joined: some tenths of a second."""


def search(index: EventIndex, limits: Limits, firsts: np.ndarray) -> FoundPatterns:
    """The patterns of these first items, which ascend. A small search needs no compiler."""
    # Few of a rare item's sets belong to another, so an explosion shows soonest this way.
    firsts = firsts[np.argsort(index.offsets[firsts + 1] - index.offsets[firsts], kind="stable")]
    if not worth_compiling(_walk, len(index.time) * _SECONDS_PER_EVENT):
        neighbours = (index.postings[:, LAST] - index.postings[:, FIRST]).sum()
        if neighbours <= _MOST_WORK_UNCOMPILED:
            found = _search(index, limits, firsts, compiled=False)
            if found.status != TOO_LONG:
                return found
    return _search(index, limits, firsts, compiled=True)


def check_sets(index: EventIndex, limits: Limits, sets: np.ndarray) -> FoundPatterns:
    """Those of these sets, a row each, that `search` would report."""
    sets = np.ascontiguousarray(sets, np.int64)
    firsts, records = sets[:, 0].copy(), []
    no_neighbours = NeighbourLists(firsts, firsts[:0], np.zeros(len(sets) + 1, np.int64))
    for near in [no_neighbours] if limits.keep == ALL else neighbours_of(index, limits, firsts):
        records.append(_check_sets(index, limits, sets, near))
        sets = sets[len(near.firsts) :]
    return FoundPatterns.of(FINISHED, records)


def _search(index: EventIndex, limits: Limits, firsts: np.ndarray, compiled: bool) -> FoundPatterns:
    walk, work = (_walk, sys.maxsize) if compiled else (_walk.py_func, _MOST_WORK_UNCOMPILED)
    batches, room, tallies = [], limits.max_patterns, np.zeros(len(index.offsets), np.int32)
    for near in neighbours_of(index, limits, firsts, compiled):
        status, records, room = walk(index, limits, near, tallies, room, work)
        if status != FINISHED:
            return FoundPatterns.of(status, [])
        batches.append(records)
    return FoundPatterns.of(FINISHED, batches)


@entry(allocates=True)
def _check_sets(
    index: EventIndex, limits: Limits, sets: np.ndarray, near: NeighbourLists
) -> np.ndarray:
    records, used = np.empty(0, np.int64), as_int(0)
    for row in range(len(near.firsts)):
        members, seen = sets[row], single(index, sets[row, 0])
        for column in range(1, len(members)):
            seen = join(index, seen, members[column])
        support = support_of(index, limits, seen)
        target = support if limits.keep == CLOSED else limits.min_streams
        is_wanted = support >= limits.min_streams
        for at in range(near.offsets[row], near.offsets[row + 1]):
            is_new = is_wanted
            for column in range(len(members)):
                is_new &= members[column] != near.items[at]
            if is_new:
                is_wanted = support_of(index, limits, join(index, seen, near.items[at])) < target
        if is_wanted:
            records, used = add_record(index, limits, members, seen, records, used)
    return records[:used]


@entry(allocates=True)
def _walk(
    whole: EventIndex,
    limits: Limits,
    near: NeighbourLists,
    tallies: np.ndarray,
    room: int,
    work: int,
) -> tuple[int, np.ndarray, int]:
    """Search each first item's sets. Returns a status, the records, and the room that is left.

    Of a set's candidates, the first `excluded` make sets that belong to an earlier branch. They
    are numbered as in the set's `index`, which may be a projection of the whole.
    """
    records, used = np.empty(0, np.int64), as_int(0)
    for number in range(len(near.firsts)):
        index, first = whole, near.firsts[number]
        candidates = near.items[near.offsets[number] : near.offsets[number + 1]]
        excluded = _rarer_to_front(index.offsets, first, candidates)
        if len(candidates) - excluded < max(1, limits.size - 1):
            continue
        members, seen = np.empty(len(candidates) + 1, np.int64), single(index, first)
        members[0], stack = first, [(index, seen, candidates, excluded, excluded)]
        size = as_int(1)
        for _ in range(limits.max_steps):
            work -= len(seen) * (1 + len(candidates))
            if work < 0:
                return TOO_LONG, records, room
            branches, shown, shown_seen = excluded, size, seen
            if size != limits.size:
                if limits.keep == ALL:  # the excluded only tell whether a set is closed or maximal
                    candidates, excluded = candidates[excluded:], as_int(0)
                index, candidates, excluded = projected(
                    index, limits, seen, size, candidates, excluded, tallies
                )
                candidates, supports, excluded = _frequent(
                    index, limits, seen, candidates, excluded
                )
                branches = len(candidates) - max(0, limits.size - size - 1)
                if limits.keep != ALL:
                    branches, shown, shown_seen = _pivot(
                        index, limits, members, size, seen, candidates, supports, excluded
                    )
            if shown >= max(2, limits.size):
                before = used
                records, used = add_record(
                    index, limits, members[:shown], shown_seen, records, used
                )
                room -= used > before
                if room < 0:
                    return TOO_MANY, records, room
            while excluded >= branches and size:
                index, seen, candidates, excluded, branches = stack.pop()
                size -= 1
            if not size:
                break
            stack.append((index, seen, candidates, excluded + 1, branches))
            members[size], size = item_of(index, candidates[excluded]), size + 1
            seen = join(index, seen, candidates[excluded])
            if limits.keep == ALL:
                excluded += 1
            else:
                others = np.empty(len(candidates) - 1, np.int64)
                for at in range(len(others)):
                    others[at] = candidates[at + (at >= excluded)]
                candidates = others
        else:
            return TOO_LONG, records, room
    return FINISHED, records[:used], room


@helper
def _rarer_to_front(offsets: np.ndarray, first: int, items: np.ndarray) -> int:
    """Move the items that are rarer than `first` to the front, and count them."""
    rank, rarer = (offsets[first + 1] - offsets[first] << 32) + first, 0
    for at in range(len(items)):
        other = items[at]
        if (offsets[other + 1] - offsets[other] << 32) + other < rank:
            items[at], items[rarer], rarer = items[rarer], other, rarer + 1
    return rarer


@helper(allocates=True)
def _frequent(
    index: EventIndex, limits: Limits, seen: np.ndarray, candidates: np.ndarray, excluded: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """The candidates that keep a set frequent, their supports, and how many are excluded.

    The others come weakest first, which keeps branches short.
    """
    supports, keys = np.empty(len(candidates), np.int64), np.empty(len(candidates), np.int64)
    frequent, count, still_excluded = np.empty(len(candidates), np.int64), as_int(0), as_int(0)
    for at in range(len(candidates)):
        joined = join(index, seen, candidates[at])
        support = support_of(index, limits, joined)
        if support >= limits.min_streams:
            frequent[count], supports[count] = candidates[at], support
            keys[count] = -1 if at < excluded else (support << 32) + len(joined)
            count, still_excluded = count + 1, still_excluded + (at < excluded)
    ordered, their_supports = np.empty(count, np.int64), np.empty(count, np.int64)
    for to, at in enumerate(order_of(keys[:count])):
        ordered[to], their_supports[to] = frequent[at], supports[at]
    return ordered, their_supports, still_excluded


@helper(allocates=True)
def _pivot(
    index: EventIndex,
    limits: Limits,
    members: np.ndarray,
    size: int,
    seen: np.ndarray,
    candidates: np.ndarray,
    supports: np.ndarray,
    excluded: int,
) -> tuple[int, int, np.ndarray]:
    """Grow the set as far as it stays as strong (or, for maximal sets, frequent).

    The grown set subsumes all in between, so only candidates outside it need a branch. They are
    moved to the front. Returns where they end, and the grown set's size and occurrences.
    Its items are put in `members`. The size is 0 if it belongs to an earlier branch.
    """
    support = support_of(index, limits, seen)
    target = support if limits.keep == CLOSED else limits.min_streams
    grown_seen = seen
    for at in range(len(candidates) - 1, -1, -1):
        if size and supports[at] >= target:
            joined = join(index, grown_seen, candidates[at])
            if support_of(index, limits, joined) < target:
                continue
            if at < excluded:
                size = 0
            else:
                members[size], size = item_of(index, candidates[at]), size + 1
                grown_seen, supports[at] = joined, -1
    branches = excluded
    for at in range(excluded, len(candidates)):
        if supports[at] >= 0:
            candidates[branches], candidates[at] = candidates[at], candidates[branches]
            branches += 1
    if not size and branches > excluded:
        widest = np.empty((len(seen), 2), np.int32)
        _widen(index, seen, candidates, widest)
        for at in range(excluded):
            if supports[at] == support and _always_fits(
                index, limits, seen, widest, candidates[at]
            ):
                return excluded, size, seen
    return branches, size, grown_seen


@helper
def _widen(index: EventIndex, seen: np.ndarray, candidates: np.ndarray, widest: np.ndarray) -> None:
    """How far each occurrence can grow, on either side, by taking in candidates."""
    postings = index.postings
    for row in range(len(seen)):
        widest[row, 0], widest[row, 1] = seen[row, 0], seen[row, 1]
    for item in candidates:
        begin, end = index.offsets[item], index.offsets[item + 1]
        at = begin
        for row in range(len(seen)):
            first, last = seen[row, 0], seen[row, 1]
            at = gallop(postings, at, end, first)
            if at < end and postings[at, PLACE] <= last:
                continue
            if at > begin and postings[at - 1, LAST] >= last:
                widest[row, 0] = min(widest[row, 0], postings[at - 1, PLACE])
            if at < end and postings[at, FIRST] <= first:
                widest[row, 1] = max(widest[row, 1], postings[at, PLACE])


@helper(allocates=True)
def _always_fits(
    index: EventIndex, limits: Limits, seen: np.ndarray, widest: np.ndarray, item: int
) -> bool:
    """True only if adding `item` costs no superset any support, so that none without it is closed.

    It must lie inside each occurrence, or near enough to the occurrence at its widest; and then
    no period may be so tight that the width matters.
    """
    time, postings, period = index.time, index.postings, limits.period
    begin, end = index.offsets[item], index.offsets[item + 1]
    at, widened, count = begin, np.empty(len(seen), np.int64), 0
    for row in range(len(seen)):
        at = gallop(postings, at, end, seen[row, 0])
        if at < end and postings[at, PLACE] <= seen[row, 1]:
            continue
        fits_before = at > begin and postings[at - 1, LAST] >= widest[row, 1]
        if not (fits_before or (at < end and postings[at, FIRST] <= widest[row, 0])):
            return False
        widened[count], count = row, count + 1
    for at in range(count):
        row = widened[at]
        start, stop = time[seen[row, 0]], time[seen[row, 1]]
        wide_start, wide_stop = time[widest[row, 0]], time[widest[row, 1]]
        if wide_start < limits.since - limits.within <= start:
            return False
        for other in range(len(seen)):
            if time[seen[other, 1]] - start <= period < time[widest[other, 1]] - wide_start:
                return False
            if stop - time[seen[other, 0]] <= period < wide_stop - time[widest[other, 0]]:
                return False
    return True
