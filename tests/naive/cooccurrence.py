"""Frequent co-occurrence, straight from its definition. Events are (time, stream, item)."""

from collections import Counter
from itertools import combinations, product


def occurrences(events, items, within):
    """Every (stream, first time, last time) of one event per item that lie close enough."""
    found = set()
    for stream in {stream for _, stream, _ in events}:
        times = [{t for t, s, i in events if (s, i) == (stream, item)} for item in items]
        for choice in product(*times):
            if max(choice) - min(choice) <= within:
                found.add((stream, min(choice), max(choice)))
    return found


def streams_in(seen, start, end):
    return {stream for stream, first, last in seen if start <= first and last <= end}


def support(seen, period, ends=None):
    """The most streams in one span; of those that end at `ends`, if they are given."""
    ends = {last for _, _, last in seen} if ends is None else ends
    return max((len(streams_in(seen, end - period, end)) for end in ends), default=0)


def repeats(seen, period, min_streams, since=float("-inf")):
    """The longest chain of spans that share no instant, each with enough streams."""
    spans = {
        (start, end)
        for _, start, _ in seen
        for _, _, end in seen
        if end >= since
        and 0 <= end - start <= period
        and len(streams_in(seen, start, end)) >= min_streams
    }
    chains = {}
    for start, end in sorted(spans):
        before = [length for (_, stop), length in chains.items() if stop < start]
        chains[start, end] = 1 + max(before, default=0)
    return max(chains.values(), default=0)


def all_occurrences(events, within):
    names = sorted({item for _, _, item in events})
    sets = [items for size in range(2, len(names) + 1) for items in combinations(names, size)]
    return {items: occurrences(events, items, within) for items in sets}


def chosen(supports, min_streams, size, keep):
    frequent = {items: count for items, count in supports.items() if count >= min_streams}
    for items, count in frequent.items():
        above = [frequent[other] for other in frequent if set(items) < set(other)]
        if size is not None:
            wanted = len(items) == size
        else:
            wanted = {"all": True, "closed": count not in above, "maximal": not above}[keep]
        if wanted:
            yield items


def patterns(events, within, period, min_streams, size=None, keep="closed"):
    """{items: (support, repeats)}"""
    seen = all_occurrences(events, within)
    supports = {items: support(own, period) for items, own in seen.items()}
    return {
        items: (supports[items], repeats(seen[items], period, min_streams))
        for items in chosen(supports, min_streams, size, keep)
    }


def patterns_by_period(events, within, period, min_streams, size=None, keep="closed"):
    """{(the period's start, items): (support, repeats)}"""
    within, found = min(within, period), {}
    for start in {time // period * period for time, _, _ in events}:
        seen = all_occurrences(
            [event for event in events if -period <= event[0] - start < period], within
        )
        judged = {
            items: support(own, period, _ends_from_first(own, start - within))
            for items, own in seen.items()
        }
        for items in chosen(judged, min_streams, size, keep):
            own = _tight(seen[items])
            count = support(own, period, {last for _, _, last in own if last >= start})
            if count >= min_streams:
                found[start, items] = count, repeats(own, period, min_streams, since=start)
    return found


def _ends_from_first(seen, start):
    """The ends of occurrences, from that of the first one that begins at `start` or later."""
    first_end = min((last for _, first, last in seen if first >= start), default=float("inf"))
    return {last for _, _, last in seen if last >= first_end}


def _tight(seen):
    return {
        (stream, first, last)
        for stream, first, last in seen
        if stream not in streams_in(seen - {(stream, first, last)}, first, last)
    }


def dfcp(events, within, period, min_streams, size, epsilon=None, lam=0):
    """The paper's one index, an instant at a time; with `epsilon`, under the P-condition.

    Returns the frequent sets, and the sum over first items of the most entries held for each.
    """
    events, held, on_trial, frequent, peaks = sorted(events), {}, {}, set(), Counter()
    for now in range(events[0][0], events[-1][0] + 1):
        for items in set(held) - frequent:
            held[items] = {s: start for s, start in held[items].items() if now - start <= period}
        for stream, items, start in _candidates(events, now, within, size):
            if not held.get(items):
                held[items], on_trial[items] = {}, (now, stream)
            if items not in frequent:
                held[items][stream] = start
            if len(held[items]) >= min_streams:
                frequent.add(items)
        peaks |= Counter(items[0] for items in held for _ in held[items])
        for items, (arrival, own) in list(on_trial.items()) if epsilon else []:
            seen = [s for t, s, i in events if i == items[0] and arrival < t <= now - within]
            others = [stream for stream in dict.fromkeys(seen) if stream != own][:epsilon]
            if len(others) == epsilon and items not in frequent:
                del on_trial[items]
                if len(held[items].keys() & others) / epsilon < lam:
                    held[items] = {}
    return frequent, peaks.total()


def _candidates(events, now, within, size):
    """The (stream, items, start) of each subset of a segment that is new at this instant."""
    for stream in sorted({stream for time, stream, _ in events if time == now}):
        segment = [(t, i) for t, s, i in events if s == stream and now - within <= t <= now]
        latest = {item: time for time, item in segment}
        before = {item: time for time, item in segment if time < now}
        for items in combinations(sorted(latest), size):
            start = min(latest[item] for item in items)
            if start > min(before.get(item, float("-inf")) for item in items):
                yield stream, items, start
