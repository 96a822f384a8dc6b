"""How a search is cut into tasks."""

import math
from itertools import pairwise

import numpy as np

from streamcube.cube.errors import StreamCubeError
from streamcube.mining.lag.tasks import LagSettings
from streamcube.mining.lag.tiles import Tile

VALUES_PER_TASK = 1 << 22
_LEAST_SECONDS_TO_SHARE = 0.1
_NANOSECONDS_PER_VALUE = 25
_MOST_TASKS = 100_000


def seconds(settings: LagSettings, tiles: list[Tile], series: int, starts: range) -> float:
    """A rough guess at the work, reading included."""
    reading = series * (starts[-1] - starts[0] + settings.search.width) * _NANOSECONDS_PER_VALUE
    return (reading + len(starts) * sum(map(settings.nanoseconds, tiles))) / 1e9


def cut(
    settings: LagSettings, tiles: list[Tile], series: int, starts: range
) -> list[tuple[range, list[Tile]]]:
    """Tasks of about a second, or two shorter ones, whose cells fit in memory.

    Cutting by time comes first, since each task reads every series. `top` compares all pairs of a
    window, and the shape filter segments whole series.
    """
    work = seconds(settings, tiles, series, starts)
    wanted = min(1024, 2 * math.ceil(work / 2)) if work > _LEAST_SECONDS_TO_SHARE else 1
    pieces = 1
    if not settings.shape:
        spare = max(1, max(VALUES_PER_TASK // series, settings.search.width // 2) // starts.step)
        pieces = max(min(wanted, -(-len(starts) // settings.together)), -(-len(starts) // spare))
    if pieces > _MOST_TASKS:
        raise StreamCubeError(
            f"{len(starts):,} windows of {series:,} series are too many to search. Use "
            "longer cells with rollup(window=...), compact(), or select less time."
        )
    shares = _shared_out(tiles, 1 if settings.top else -(-wanted // pieces))
    size, longer = divmod(len(starts), pieces)  # the longer come first, so workers end together
    edges = [piece * size + min(piece, longer) for piece in range(pieces + 1)]
    return [(starts[first:stop], own) for first, stop in pairwise(edges) for own in shares]


def _shared_out(tiles: list[Tile], count: int) -> list[list[Tile]]:
    shares: list[list[Tile]] = [[] for _ in tiles[:count]]
    loads = np.zeros(len(shares))
    for tile in sorted(tiles, key=len, reverse=True):
        lightest = int(loads.argmin())
        shares[lightest].append(tile)
        loads[lightest] += len(tile)
    return shares
