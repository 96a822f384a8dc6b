"""The exact miner's kernels, which Numba's cache needs in one file.

Items are ordered from rare to common, and a set belongs to its first item. A set is held as its
minimal occurrences: int32 rows of a first and a last place, both ascending. Adding an item joins
these with the item's sightings.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from streamcube.mining.cooccurrence.index import Index

ALL, CLOSED, MAXIMAL = range(3)
FINISHED, TOO_MANY, TOO_LONG = range(3)
NEVER = -(2**62)

_PLACE, _STREAM, _FIRST, _LAST = range(4)
_LOPSIDED = 16
_SIEVE = 1 << 14
as_int: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""Numba compiles a callee again for each constant and each width that it is given."""
_kernel = njit(nogil=True, cache=True)
_helper = njit(nogil=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


class Rules(NamedTuple):
    within: int
    period: int
    min_streams: int
    size: int
    """0 is any. Otherwise `keep` is ALL."""
    keep: int
    max_patterns: int
    max_steps: int
    """The most sets that may be visited for one first item."""
    since: int = NEVER
    """Only witnesses that end from here on are reported."""


class Found(NamedTuple):
    status: int
    facts: np.ndarray
    """int64 (patterns, 5): size, support, repeats, and the witness's start and end."""
    items: np.ndarray
    """Those of every pattern in turn; likewise the witnesses' `streams`."""
    streams: np.ndarray


def search(index: Index, rules: Rules, part: int = 0, parts: int = 1) -> Found:
    """The patterns of every `parts`-th first item."""
    counts = np.diff(index.offsets)
    order = np.argsort(counts.astype(np.min_scalar_type(counts.max(initial=0))), kind="stable")
    rank = np.empty(len(order), np.int32)
    rank[order] = np.arange(len(order))
    firsts = np.sort(order[counts[order] >= rules.min_streams][part::parts])
    status, records = _search(index, rules, rank, firsts)
    return _unpacked(status, records)


def judge(index: Index, rules: Rules, sets: np.ndarray) -> Found:
    """Those of these sets, a row each, that `search` would report."""
    return _unpacked(FINISHED, _judge(index, rules, np.ascontiguousarray(sets, np.int64)))


def _unpacked(status: int, records: np.ndarray) -> Found:
    """A record is a pattern's items and streams, and then its facts."""
    if status != FINISHED:
        records = records[:0]
    ends, end = [], len(records)
    while end:
        ends.append(end)
        end -= 5 + int(records[end - 5]) + int(records[end - 4])
    facts = records[np.array(ends[::-1], np.int64)[:, None] + np.arange(-5, 0)]
    lengths = np.column_stack([facts[:, :2], np.full(len(facts), 5)])
    role = np.repeat(np.tile(np.arange(3, dtype=np.int8), len(facts)), lengths.ravel())
    return Found(status, facts, records[role == 0], records[role == 1])


@_kernel
def _search(
    index: Index, rules: Rules, rank: np.ndarray, firsts: np.ndarray
) -> tuple[int, np.ndarray]:
    records = [as_int(0)][:0]
    tallies = np.zeros(len(rank), np.int32)
    room = as_int(rules.max_patterns)
    sieve = np.zeros(_SIEVE, np.uint8)
    # Loners go in the order of memory. The others go rarest first: few of their sets belong to
    # another item, so an explosion passes `max_patterns` soonest.
    sociable, ranks, count = np.empty(len(firsts), np.int64), np.empty(len(firsts), np.int64), 0
    for first in firsts:
        if not _is_loner(index, first, rules.min_streams, sieve):
            sociable[count], ranks[count] = first, rank[first]
            count += 1
    for at in _order(ranks[:count]):
        first = sociable[at]
        neighbours = _neighbours(index, rules, first, tallies)
        later = 0
        for other in neighbours:
            later += rank[other] > rank[first]
        if later < max(1, rules.size - 1):
            continue
        barred = as_int(len(neighbours) - later)
        candidates, front, back = np.empty(len(neighbours), np.int64), 0, barred
        for other in neighbours:
            if rank[other] > rank[first]:
                candidates[back] = other
                back += 1
            else:
                candidates[front] = other
                front += 1
        status, room = _walk(index, rules, first, candidates, barred, records, room)
        if status != FINISHED:
            return status, _as_array(records)
    return FINISHED, _as_array(records)


@_kernel
def _judge(index: Index, rules: Rules, sets: np.ndarray) -> np.ndarray:
    records = [as_int(0)][:0]
    tallies = np.zeros(len(index.offsets), np.int32)
    for row in range(len(sets)):
        members = [sets[row, 0]]
        seen = _alone(index, sets[row, 0])
        for column in range(1, sets.shape[1]):
            members.append(sets[row, column])
            seen = _joined(index, seen, sets[row, column])
        support = _support(index, rules, seen)
        wanted = support >= rules.min_streams
        if wanted and rules.keep != ALL:
            target = support if rules.keep == CLOSED else rules.min_streams
            for other in _neighbours(index, rules, sets[row, 0], tallies):
                if other not in members:
                    wanted &= _support(index, rules, _joined(index, seen, other)) < target
        if wanted:
            _report(index, rules, members, seen, records)
    return _as_array(records)


@intrinsic
def _prefetch(_: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        hints = [ir.Constant(ir.IntType(32), hint) for hint in (0, 3, 1)]  # read, keep, data
        kind = ir.FunctionType(ir.VoidType(), [address.type, *(hint.type for hint in hints)])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, *hints])
        return context.get_dummy_value()

    return types.void(array, at), generate


@_helper
def _is_loner(index: Index, item: int, needed: int, sieve: np.ndarray) -> bool:
    """True only if no other item lies near this one `needed` times.

    Most items end here. Their neighbours are counted by hash, in a table that fits the cache.
    """
    items, own = index.item, index.sightings[index.offsets[item] : index.offsets[item + 1]]
    near = 0
    for row in range(len(own)):
        near += own[row, _LAST] - own[row, _FIRST]
        if near > _SIEVE // 8:
            return False
        for place in range(own[row, _FIRST], own[row, _LAST] + 16, 16):
            _prefetch(items, place)
    most = 0
    for row in range(len(own)):
        for place in range(np.uint32(own[row, _FIRST]), np.uint32(own[row, _LAST] + 1)):
            other = items[np.uint32(place)]
            slot = np.uint32(other & (_SIEVE - 1))
            count = sieve[slot] + (other != item)
            sieve[slot], most = count, max(most, as_int(count))
    for at in range(_SIEVE):
        sieve[at] = 0
    return most < min(needed, 255)


@_helper
def _neighbours(index: Index, rules: Rules, item: int, tallies: np.ndarray) -> list[int]:
    """Every item that is frequent together with this one, and few others. `tallies` stays 0."""
    own = index.sightings[index.offsets[item] : index.offsets[item + 1]]
    found = [as_int(item)]
    earliest, latest = -NEVER, NEVER
    for row in range(len(own)):
        time = index.time[own[row, _PLACE]]
        earliest, latest = min(earliest, time), max(latest, time)
    if latest - earliest <= 2 * rules.period:
        _tally(index.item, own, rules.min_streams, tallies, found)
    else:
        # Any span of one period lies in one of these stretches, which last two.
        times = np.empty(len(own), np.int64)
        for row in range(len(own)):
            times[row] = index.time[own[row, _PLACE]]
        by_time, start, stop = _order(times), 0, 0
        while stop < len(own):
            opening = times[by_time[start]]
            while stop < len(own) and times[by_time[stop]] - opening <= 2 * rules.period:
                stop += 1
            if stop - start >= rules.min_streams:
                rows, stretch = by_time[start:stop], np.empty((stop - start, 4), np.int32)
                for row, at in enumerate(_order(rows)):
                    for column in range(4):
                        stretch[row, column] = own[rows[at], column]
                _tally(index.item, stretch, rules.min_streams, tallies, found)
            while start < stop and times[by_time[start]] - opening <= rules.period:
                start += 1
    distinct = found[:0]
    for other in found:
        if not tallies[other] and other != item:
            distinct.append(other)
        tallies[other] = 1
    for other in found:
        tallies[other] = 0
    return distinct


@_helper
def _tally(
    items: np.ndarray, own: np.ndarray, needed: int, tallies: np.ndarray, found: list[int]
) -> None:
    """Add to `found` the items that lie near these sightings in `needed` streams."""
    heaviest, most, total, load, streams, reached = -1, 0, 0, 0, 0, -1
    for row in range(len(own)):
        if row == 0 or own[row, _STREAM] != own[row - 1, _STREAM]:
            load, streams = 0, streams + 1
        near = own[row, _LAST] - max(reached, own[row, _FIRST] - 1)
        load, total, reached = load + near, total + near, own[row, _LAST]
        if load > most:
            heaviest, most = own[row, _STREAM], load
    if streams < needed:
        return
    if needed > 1 and most > _LOPSIDED * (total - most):
        needed -= 1  # cheaper than reading a very busy stream: suppose that everything is in it
    else:
        heaviest = -1
    # A tally holds the number of the last stream that counted, and below that the count.
    needed, bits = max(1, min(needed, (1 << 29) // streams)), 1
    while (1 << bits) <= needed:
        bits += 1
    count_mask, visit = (1 << bits) - 1, 0
    for clearing in range(2):
        reached = -1
        for row in range(len(own)):
            if own[row, _STREAM] == heaviest:
                continue
            if row == 0 or own[row, _STREAM] != own[row - 1, _STREAM]:
                visit += 1 << bits
            near_items = items[max(reached + 1, own[row, _FIRST]) : own[row, _LAST] + 1]
            reached = own[row, _LAST]
            if clearing:
                for at in range(len(near_items)):
                    tallies[np.uint32(near_items[at])] = 0
                continue
            for at in range(len(near_items)):
                other = np.uint32(near_items[at])
                count = tallies[other] & count_mask
                if tallies[other] < visit and count < needed:
                    tallies[other] = visit + count + 1
                    if count + 1 == needed:
                        found.append(as_int(other))


@_helper
def _walk(
    index: Index,
    rules: Rules,
    first: int,
    candidates: np.ndarray,
    barred: int,
    records: list[int],
    room: int,
) -> tuple[int, int]:
    """Depth first through the sets of one first item. Returns a status, and the room left.

    Of a set's candidates, the first `barred` make sets that belong to an earlier branch.
    """
    members, seen = [first], _alone(index, first)
    stack = [(seen, candidates, barred, barred)][:0]
    for _ in range(rules.max_steps):
        branches = barred
        if rules.keep == ALL and len(members) >= 2 and rules.size in (0, len(members)):
            room -= _report(index, rules, members, seen, records)
        if len(members) != rules.size:
            candidates, supports, barred = _frequent(index, rules, seen, candidates, barred)
            branches = len(candidates) - max(0, rules.size - len(members) - 1)
            if rules.keep != ALL:
                branches, reported = _pivot(
                    index, rules, members, seen, candidates, supports, barred, records
                )
                room -= reported
        if room < 0:
            return TOO_MANY, room
        while barred >= branches:
            if not stack:
                return FINISHED, room
            seen, candidates, barred, branches = stack.pop()
            members.pop()
        stack.append((seen, candidates, barred + 1, branches))
        members.append(candidates[barred])
        seen = _joined(index, seen, candidates[barred])
        others = np.empty(0 if len(members) == rules.size else len(candidates) - 1, np.int64)
        for at in range(len(others)):
            others[at] = candidates[at + (at >= barred)]
        candidates = others
    return TOO_LONG, room


@_helper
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
        joined = _joined(index, seen, candidates[at])
        support = _support(index, rules, joined)
        if support >= rules.min_streams:
            frequent[count], supports[count] = candidates[at], support
            keys[count] = -1 if at < barred else (support << 32) + len(joined)
            count, still_barred = count + 1, still_barred + (at < barred)
    ordered, their_supports = np.empty(count, np.int64), np.empty(count, np.int64)
    for to, at in enumerate(_order(keys[:count])):
        ordered[to], their_supports[to] = frequent[at], supports[at]
    return ordered, their_supports, still_barred


@_helper
def _pivot(
    index: Index,
    rules: Rules,
    members: list[int],
    seen: np.ndarray,
    candidates: np.ndarray,
    supports: np.ndarray,
    barred: int,
    records: list[int],
) -> tuple[int, int]:
    """Grow the set as far as it stays as strong (or, for maximal sets, frequent), and report it.

    The grown set subsumes all in between, so only candidates outside it need a branch. They are
    moved to the front. Returns where they end, and how many patterns were reported.
    """
    support = _support(index, rules, seen)
    target = support if rules.keep == CLOSED else rules.min_streams
    grown, grown_seen, is_ours = members[:], seen, True
    for at in range(len(candidates) - 1, -1, -1):
        if is_ours and supports[at] >= target:
            joined = _joined(index, grown_seen, candidates[at])
            if _support(index, rules, joined) < target:
                continue
            if at < barred:
                is_ours = False
            else:
                grown.append(candidates[at])
                grown_seen, supports[at] = joined, -1
    branches = barred
    for at in range(barred, len(candidates)):
        if supports[at] >= 0:
            candidates[branches], candidates[at] = candidates[at], candidates[branches]
            branches += 1
    if is_ours:
        return branches, _report(index, rules, grown, grown_seen, records) if len(grown) > 1 else 0
    if branches > barred:
        widest = _widest(index, seen, candidates)
        for at in range(barred):
            if supports[at] == support and _always_fits(index, rules, seen, widest, candidates[at]):
                return barred, 0
    return branches, 0


@_helper
def _widest(index: Index, seen: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """How far each occurrence can grow, on either side, by taking in candidates."""
    widest, sightings = seen.copy(), index.sightings
    for item in candidates:
        begin, end = index.offsets[item], index.offsets[item + 1]
        at = begin
        for row in range(len(seen)):
            first, last = seen[row, 0], seen[row, 1]
            at = _gallop(sightings, at, end, first)
            if at < end and sightings[at, _PLACE] <= last:
                continue
            if at > begin and sightings[at - 1, _LAST] >= last:
                widest[row, 0] = min(widest[row, 0], sightings[at - 1, _PLACE])
            if at < end and sightings[at, _FIRST] <= first:
                widest[row, 1] = max(widest[row, 1], sightings[at, _PLACE])
    return widest


@_helper
def _always_fits(
    index: Index, rules: Rules, seen: np.ndarray, widest: np.ndarray, item: int
) -> bool:
    """True only if adding `item` costs no superset any support, so that none without it is closed.

    It must lie inside each occurrence, or near enough to the occurrence at its widest; and then
    no period may be so tight that the width matters.
    """
    time, sightings, period = index.time, index.sightings, rules.period
    begin, end = index.offsets[item], index.offsets[item + 1]
    at, widened = begin, [as_int(0)][:0]
    for row in range(len(seen)):
        at = _gallop(sightings, at, end, seen[row, 0])
        if at < end and sightings[at, _PLACE] <= seen[row, 1]:
            continue
        fits_before = at > begin and sightings[at - 1, _LAST] >= widest[row, 1]
        if not (fits_before or (at < end and sightings[at, _FIRST] <= widest[row, 0])):
            return False
        widened.append(row)
    for row in widened:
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


@_helper
def _alone(index: Index, item: int) -> np.ndarray:
    begin = index.offsets[item]
    seen = np.empty((index.offsets[item + 1] - begin, 2), np.int32)
    for row in range(len(seen)):
        seen[row, 0] = seen[row, 1] = index.sightings[begin + row, _PLACE]
    return seen


@_helper
def _joined(index: Index, seen: np.ndarray, item: int) -> np.ndarray:
    """The minimal occurrences of a set once `item` is added."""
    sightings, begin, end = index.sightings, index.offsets[item], index.offsets[item + 1]
    joined, count = np.empty((2 * len(seen), 2), np.int32), 0
    row, at = as_int(0), begin
    while row < len(seen):
        first, last = seen[row, 0], seen[row, 1]
        row += 1
        at = _gallop(sightings, at, end, first)
        is_inside = at < end and sightings[at, _PLACE] <= last
        fits_before = not is_inside and at > begin and sightings[at - 1, _LAST] >= last
        if fits_before and (count == 0 or joined[count - 1, 0] < sightings[at - 1, _PLACE]):
            joined[count, 0], joined[count, 1] = sightings[at - 1, _PLACE], last
            count += 1
        if at == end:
            break
        if sightings[at, _FIRST] > first:
            row = _gallop(seen, row, len(seen), sightings[at, _FIRST])
            continue
        last = max(last, sightings[at, _PLACE])
        while count and joined[count - 1, 1] >= last:
            count -= 1
        joined[count, 0], joined[count, 1] = first, last
        count += 1
    return joined[:count]


@_helper
def _gallop(rows: np.ndarray, low: int, high: int, place: int) -> int:
    """The first of these rows that begins with `place` or more. It is quickest near `low`."""
    step = 1
    while low + step <= high and rows[low + step - 1, 0] < place:
        low, step = low + step, step * 2
    high = min(high, low + step - 1)
    while low < high:
        middle = (low + high) >> 1
        if rows[middle, 0] < place:
            low = middle + 1
        else:
            high = middle
    return low


@_helper
def _support(index: Index, rules: Rules, seen: np.ndarray) -> int:
    """Exact if it reaches `min_streams`.

    With `since`, spans count from the first occurrence that begins at most `within` before it.
    Going by its end would let a set be stronger than its subsets.
    """
    time, stream, floor = index.time, index.stream, NEVER
    if len(seen) < rules.min_streams:
        return 0
    if rules.since != NEVER:
        floor = -NEVER
        for row in range(len(seen)):
            if time[seen[row, 0]] >= rules.since - rules.within:
                floor = min(floor, time[seen[row, 1]] - rules.period)
    streams, previous, earliest, latest = 0, -1, -NEVER, NEVER
    for row in range(len(seen)):
        if time[seen[row, 0]] >= floor:
            streams, previous = streams + (stream[seen[row, 0]] != previous), stream[seen[row, 0]]
            earliest, latest = min(earliest, time[seen[row, 0]]), max(latest, time[seen[row, 1]])
    if streams < rules.min_streams or latest - earliest <= rules.period:
        return streams
    # For each stream, the stretches of time in which a period that ends there holds the set.
    opens, closes = np.empty(len(seen), np.int64), np.empty(len(seen), np.int64)
    count, previous = 0, -1
    for row in range(len(seen)):
        if time[seen[row, 0]] >= floor:
            if stream[seen[row, 0]] != previous or time[seen[row, 1]] > closes[count - 1]:
                opens[count], previous = time[seen[row, 1]], stream[seen[row, 0]]
                count += 1
            closes[count - 1] = time[seen[row, 0]] + rules.period
    by_close, closed, most = _order(closes[:count]), 0, 0
    for opened, at in enumerate(_order(opens[:count])):
        while closes[by_close[closed]] < opens[at]:
            closed += 1
        most = max(most, opened + 1 - closed)
    return most


@_helper
def _report(
    index: Index, rules: Rules, members: list[int], seen: np.ndarray, records: list[int]
) -> int:
    """Add a pattern's record, unless no witness ends late enough. Returns how many were added."""
    starts, ends = np.empty(len(seen), np.int64), np.empty(len(seen), np.int64)
    slots, count, streams = np.empty(len(seen), np.int64), 0, members[:0]
    for row in range(len(seen)):
        stream, start = as_int(index.stream[seen[row, 0]]), index.time[seen[row, 0]]
        if not streams or streams[-1] != stream:
            streams.append(stream)
        elif starts[count - 1] == start:
            continue  # it is minimal only by the order of simultaneous events
        starts[count], ends[count], slots[count] = start, index.time[seen[row, 1]], len(streams) - 1
        count += 1
    starts, ends = starts[:count], ends[:count]
    support, end, _ = _sweep(rules, starts, ends, slots, -as_int(NEVER))
    if support < rules.min_streams:
        return 0
    for item in members:
        records.append(item)
    start, previous = end, -1
    for row in range(count - 1, -1, -1):
        if slots[row] != previous and ends[row] <= end <= starts[row] + rules.period:
            start, previous = min(start, starts[row]), slots[row]
            records.append(streams[previous])
    repeats = _sweep(rules, starts, ends, slots, rules.min_streams)[2]
    for fact in (len(members), support, repeats, start, end):
        records.append(fact)
    return 1


@_helper
def _sweep(
    rules: Rules, starts: np.ndarray, ends: np.ndarray, slots: np.ndarray, enough: int
) -> tuple[int, int, int]:
    """Slide a period along, starting afresh whenever it holds `enough` streams.

    Returns the most streams that it held, when it first did, and how often it started afresh.
    """
    by_start, by_end = _order(starts), _order(ends)
    latest = np.empty(len(starts), np.int64)  # each stream's latest occurrence, or -1
    for slot in range(len(latest)):
        latest[slot] = -1
    held = most = most_at = restarts = expired = 0
    floor = NEVER
    for done, row in enumerate(by_end):
        now = ends[row]
        floor = max(floor, now - rules.period)
        while expired < len(starts) and starts[by_start[expired]] < floor:
            if latest[slots[by_start[expired]]] == by_start[expired]:
                latest[slots[by_start[expired]]], held = -1, held - 1
            expired += 1
        if starts[row] >= floor:
            held += latest[slots[row]] < 0
            latest[slots[row]] = max(latest[slots[row]], row)
        if now < rules.since or (done + 1 < len(ends) and ends[by_end[done + 1]] == now):
            continue
        if held > most:
            most, most_at = held, now
        if held >= enough:
            restarts, floor = restarts + 1, now + 1
    return most, most_at, restarts


@_helper
def _order(keys: np.ndarray) -> np.ndarray:
    """A stable argsort by merging, which compiles in a fraction of the time of NumPy's."""
    order, spare, width = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64), 1
    for at in range(len(keys)):
        order[at] = at
    while width < len(keys):
        for begin in range(0, len(keys), 2 * width):
            middle, end = min(begin + width, len(keys)), min(begin + 2 * width, len(keys))
            left, right = begin, middle
            for at in range(begin, end):
                if right == end or (left < middle and keys[order[left]] <= keys[order[right]]):
                    spare[at], left = order[left], left + 1
                else:
                    spare[at], right = order[right], right + 1
        order, spare, width = spare, order, 2 * width
    return order


@_helper
def _as_array(values: list[int]) -> np.ndarray:
    array = np.empty(len(values), np.int64)
    for at, value in enumerate(values):
        array[at] = value
    return array
