"""The exact miner: depth first through the frequent sets, which alone are extended.

Items are ordered from rare to common, and a set belongs to its first item.
"""

import sys

import numpy as np

from streamcube.mining.cooccurrence.index import FIRST, LAST, PLACE, Index
from streamcube.mining.cooccurrence.neighbours import Neighbours, neighbours_of
from streamcube.mining.cooccurrence.occurrences import (
    alone,
    as_int,
    gallop,
    join,
    order_of,
    support_of,
)
from streamcube.mining.cooccurrence.rules import ALL, CLOSED, FINISHED, TOO_LONG, TOO_MANY, Rules
from streamcube.mining.cooccurrence.witnesses import Found, report
from streamcube.reduction.compiling import entry, helper, worth_compiling

_SECONDS_PER_EVENT = 2e-5
"""Uncompiled, if the log has few patterns."""
_MOST_WORK_UNCOMPILED = 200_000
"""In neighbours counted or occurrences joined: some tenths of a second."""


def search(index: Index, rules: Rules, firsts: np.ndarray) -> Found:
    """The patterns of these first items, which ascend. A small search needs no compiler."""
    # Few of a rare item's sets belong to another, so an explosion shows soonest this way.
    firsts = firsts[np.argsort(index.offsets[firsts + 1] - index.offsets[firsts], kind="stable")]
    if not worth_compiling(_walk, len(index.time) * _SECONDS_PER_EVENT):
        neighbours = (index.sightings[:, LAST] - index.sightings[:, FIRST]).sum()
        if neighbours <= _MOST_WORK_UNCOMPILED:
            found = _search(index, rules, firsts, compiled=False)
            if found.status != TOO_LONG:
                return found
    return _search(index, rules, firsts, compiled=True)


def judge(index: Index, rules: Rules, sets: np.ndarray) -> Found:
    """Those of these sets, a row each, that `search` would report."""
    sets = np.ascontiguousarray(sets, np.int64)
    firsts, records = sets[:, 0].copy(), []
    no_neighbours = Neighbours(firsts, firsts[:0], np.zeros(len(sets) + 1, np.int64))
    for near in [no_neighbours] if rules.keep == ALL else neighbours_of(index, rules, firsts):
        records.append(_judge(index, rules, sets, near))
        sets = sets[len(near.firsts) :]
    return Found.of(FINISHED, records)


def _search(index: Index, rules: Rules, firsts: np.ndarray, compiled: bool) -> Found:
    walk, work = (_walk, sys.maxsize) if compiled else (_walk.py_func, _MOST_WORK_UNCOMPILED)
    batches, room = [], rules.max_patterns
    for near in neighbours_of(index, rules, firsts, compiled):
        status, records, room = walk(index, rules, near, room, work)
        if status != FINISHED:
            return Found.of(status, [])
        batches.append(records)
    return Found.of(FINISHED, batches)


@entry(allocates=True)
def _judge(index: Index, rules: Rules, sets: np.ndarray, near: Neighbours) -> np.ndarray:
    records, used = np.empty(0, np.int64), as_int(0)
    for row in range(len(near.firsts)):
        members, seen = sets[row], alone(index, sets[row, 0])
        for column in range(1, len(members)):
            seen = join(index, seen, members[column])
        support = support_of(index, rules, seen)
        target = support if rules.keep == CLOSED else rules.min_streams
        is_wanted = support >= rules.min_streams
        for at in range(near.offsets[row], near.offsets[row + 1]):
            is_new = is_wanted
            for column in range(len(members)):
                is_new &= members[column] != near.items[at]
            if is_new:
                is_wanted = support_of(index, rules, join(index, seen, near.items[at])) < target
        if is_wanted:
            records, used = report(index, rules, members, seen, records, used)
    return records[:used]


@entry(allocates=True)
def _walk(
    index: Index, rules: Rules, near: Neighbours, room: int, work: int
) -> tuple[int, np.ndarray, int]:
    """Returns a status, the records, and how many more patterns there is room for.

    Of a set's candidates, the first `barred` make sets that belong to an earlier branch.
    """
    records, used = np.empty(0, np.int64), as_int(0)
    for number in range(len(near.firsts)):
        first = near.firsts[number]
        candidates = near.items[near.offsets[number] : near.offsets[number + 1]]
        barred = _rarer_to_front(index.offsets, first, candidates)
        if len(candidates) - barred < max(1, rules.size - 1):
            continue
        members, seen = np.empty(len(candidates) + 1, np.int64), alone(index, first)
        members[0], stack = first, [(seen, candidates, barred, barred)]
        size = as_int(1)
        for _ in range(rules.max_steps):
            work -= len(seen) * (1 + len(candidates))
            if work < 0:
                return TOO_LONG, records, room
            branches, shown, shown_seen = barred, size, seen
            if size != rules.size:
                candidates, supports, barred = _frequent(index, rules, seen, candidates, barred)
                branches = len(candidates) - max(0, rules.size - size - 1)
                if rules.keep != ALL:
                    branches, shown, shown_seen = _pivot(
                        index, rules, members, size, seen, candidates, supports, barred
                    )
            if shown >= max(2, rules.size):
                before = used
                records, used = report(index, rules, members[:shown], shown_seen, records, used)
                room -= used > before
                if room < 0:
                    return TOO_MANY, records, room
            while barred >= branches and size:
                seen, candidates, barred, branches = stack.pop()
                size -= 1
            if not size:
                break
            stack.append((seen, candidates, barred + 1, branches))
            members[size], size = candidates[barred], size + 1
            seen = join(index, seen, candidates[barred])
            others = np.empty(0 if size == rules.size else len(candidates) - 1, np.int64)
            for at in range(len(others)):
                others[at] = candidates[at + (at >= barred)]
            candidates = others
        else:
            return TOO_LONG, records, room
    return FINISHED, records[:used], room


@helper
def _rarer_to_front(offsets: np.ndarray, first: int, items: np.ndarray) -> int:
    """Returns how many come before `first`."""
    rank, rarer = (offsets[first + 1] - offsets[first] << 32) + first, 0
    for at in range(len(items)):
        other = items[at]
        if (offsets[other + 1] - offsets[other] << 32) + other < rank:
            items[at], items[rarer], rarer = items[rarer], other, rarer + 1
    return rarer


@helper(allocates=True)
def _frequent(
    index: Index, rules: Rules, seen: np.ndarray, candidates: np.ndarray, barred: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """The candidates that keep a set frequent, their supports, and how many are barred.

    The others come weakest first, which keeps branches short. Barred ones only tell whether a
    set is closed or maximal, so they go where that is not asked.
    """
    supports, keys = np.empty(len(candidates), np.int64), np.empty(len(candidates), np.int64)
    frequent, count, still_barred = np.empty(len(candidates), np.int64), as_int(0), as_int(0)
    for at in range(barred if rules.keep == ALL else 0, len(candidates)):
        joined = join(index, seen, candidates[at])
        support = support_of(index, rules, joined)
        if support >= rules.min_streams:
            frequent[count], supports[count] = candidates[at], support
            keys[count] = -1 if at < barred else (support << 32) + len(joined)
            count, still_barred = count + 1, still_barred + (at < barred)
    ordered, their_supports = np.empty(count, np.int64), np.empty(count, np.int64)
    for to, at in enumerate(order_of(keys[:count])):
        ordered[to], their_supports[to] = frequent[at], supports[at]
    return ordered, their_supports, still_barred


@helper(allocates=True)
def _pivot(
    index: Index,
    rules: Rules,
    members: np.ndarray,
    size: int,
    seen: np.ndarray,
    candidates: np.ndarray,
    supports: np.ndarray,
    barred: int,
) -> tuple[int, int, np.ndarray]:
    """Grow the set as far as it stays as strong (or, for maximal sets, frequent).

    The grown set subsumes all in between, so only candidates outside it need a branch. They are
    moved to the front. Returns where they end, and the grown set's size and occurrences.
    Its items are put in `members`. The size is 0 if it belongs to an earlier branch.
    """
    support = support_of(index, rules, seen)
    target = support if rules.keep == CLOSED else rules.min_streams
    grown_seen = seen
    for at in range(len(candidates) - 1, -1, -1):
        if size and supports[at] >= target:
            joined = join(index, grown_seen, candidates[at])
            if support_of(index, rules, joined) < target:
                continue
            if at < barred:
                size = 0
            else:
                members[size], size = candidates[at], size + 1
                grown_seen, supports[at] = joined, -1
    branches = barred
    for at in range(barred, len(candidates)):
        if supports[at] >= 0:
            candidates[branches], candidates[at] = candidates[at], candidates[branches]
            branches += 1
    if not size and branches > barred:
        widest = np.empty((len(seen), 2), np.int32)
        _widen(index, seen, candidates, widest)
        for at in range(barred):
            if supports[at] == support and _always_fits(index, rules, seen, widest, candidates[at]):
                return barred, size, seen
    return branches, size, grown_seen


@helper
def _widen(index: Index, seen: np.ndarray, candidates: np.ndarray, widest: np.ndarray) -> None:
    """How far each occurrence can grow, on either side, by taking in candidates."""
    sightings = index.sightings
    for row in range(len(seen)):
        widest[row, 0], widest[row, 1] = seen[row, 0], seen[row, 1]
    for item in candidates:
        begin, end = index.offsets[item], index.offsets[item + 1]
        at = begin
        for row in range(len(seen)):
            first, last = seen[row, 0], seen[row, 1]
            at = gallop(sightings, at, end, first)
            if at < end and sightings[at, PLACE] <= last:
                continue
            if at > begin and sightings[at - 1, LAST] >= last:
                widest[row, 0] = min(widest[row, 0], sightings[at - 1, PLACE])
            if at < end and sightings[at, FIRST] <= first:
                widest[row, 1] = max(widest[row, 1], sightings[at, PLACE])


@helper(allocates=True)
def _always_fits(
    index: Index, rules: Rules, seen: np.ndarray, widest: np.ndarray, item: int
) -> bool:
    """True only if adding `item` costs no superset any support, so that none without it is closed.

    It must lie inside each occurrence, or near enough to the occurrence at its widest; and then
    no period may be so tight that the width matters.
    """
    time, sightings, period = index.time, index.sightings, rules.period
    begin, end = index.offsets[item], index.offsets[item + 1]
    at, widened, count = begin, np.empty(len(seen), np.int64), 0
    for row in range(len(seen)):
        at = gallop(sightings, at, end, seen[row, 0])
        if at < end and sightings[at, PLACE] <= seen[row, 1]:
            continue
        fits_before = at > begin and sightings[at - 1, LAST] >= widest[row, 1]
        if not (fits_before or (at < end and sightings[at, FIRST] <= widest[row, 0])):
            return False
        widened[count], count = row, count + 1
    for at in range(count):
        row = widened[at]
        start, stop = time[seen[row, 0]], time[seen[row, 1]]
        wide_start, wide_stop = time[widest[row, 0]], time[widest[row, 1]]
        if wide_start < rules.since - rules.within <= start:
            return False
        for other in range(len(seen)):
            if time[seen[other, 1]] - start <= period < time[widest[other, 1]] - wide_start:
                return False
            if stop - time[seen[other, 0]] <= period < wide_stop - time[widest[other, 0]]:
                return False
    return True
