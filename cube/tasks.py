"""Cuts work into tasks and batches. Cuts depend on the data alone, never on who runs them."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Protocol, Self, TypeVar

T = TypeVar("T")
LEAST_SECONDS_TO_SHARE = 0.1
_MOST_TASKS_BY_TIME = 1024


class Sliceable(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, part: slice, /) -> Self: ...


S = TypeVar("S", bound=Sliceable)


def task_count(seconds: float) -> int:
    """How many tasks to make of so much work: about one a second, and an even number."""
    if seconds <= LEAST_SECONDS_TO_SHARE:
        return 1
    return min(_MOST_TASKS_BY_TIME, 2 * math.ceil(seconds / 2))


def even_slices(count: int, parts: int) -> list[slice]:
    """Cut `count` items into equal slices, none of them empty unless there are no items.

    The longer slices come first, so that workers end together.
    """
    parts = max(1, min(parts, count))
    size, longer = divmod(count, parts)
    edges = (part * size + min(part, longer) for part in range(parts + 1))
    return [slice(*ends) for ends in pairwise(edges)]


def split(items: S, parts: int) -> list[S]:
    """Cut a range, list or array into at most `parts` parts of equal length."""
    return [items[part] for part in even_slices(len(items), parts)]


def batch_slices(count: int, size: int) -> list[slice]:
    """Cut `count` items into slices of `size`, or of one item if that is more."""
    size = max(1, size)
    return [slice(first, min(first + size, count)) for first in range(0, count, size)]


def batches(items: S, size: int) -> Iterator[S]:
    """Cut a range, list or array into parts of `size` items. The last may be shorter."""
    return (items[part] for part in batch_slices(len(items), size))


def aligned(positions: range, length: int) -> list[range]:
    """Cut consecutive positions at every multiple of `length`."""
    start, stop = positions.start, positions.stop
    edges = range(start - start % length, stop, length)
    return [range(max(edge, start), min(edge + length, stop)) for edge in edges]


def grouped(items: Iterable[T], size_of: Callable[[T], int], size: int) -> Iterator[list[T]]:
    """Group consecutive items, closing each group once their sizes add up to `size`."""
    group, total = [], 0
    for item in items:
        group.append(item)
        if (total := total + size_of(item)) >= size:
            yield group
            group, total = [], 0
    if group:
        yield group


def cut_at_files(
    start: int, stop: int, files: Iterable[tuple[int, int]], rows: int
) -> list[tuple[int, int]]:
    """Cut an interval about `rows` rows apart where files begin, so that few are read twice.

    `files` gives, in order, where each begins and how many rows it has.
    """
    edges, passed = {start, stop}, 0
    for edge, size in files:
        if passed >= rows and start <= edge < stop:
            edges.add(edge)
            passed %= rows
        passed += size
    return list(pairwise(sorted(edges)))
