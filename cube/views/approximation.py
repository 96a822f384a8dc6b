"""Computes a roll-up's states from synopses, without rebuilding the series of its groups."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from streamcube.cube.store.synopses import NOBODY
from streamcube.cube.store.trees import Synopsis, tree_of
from streamcube.cube.timeline.spans import Span
from streamcube.cube.timeline.windows import Windows
from streamcube.cube.views import kernels
from streamcube.cube.views.aggregates.basic import Sum
from streamcube.cube.views.aggregation import Aggregation
from streamcube.cube.views.states import States, of_grid
from streamcube.reduction.arrays import read_only
from streamcube.reduction.group_sums import GroupSummer
from streamcube.reduction.synopsis import SynopsisArrays

_CELLS_AT_ONCE = 1 << 15


class SynopsisBlock(NamedTuple):
    """What a roll-up needs of a synopsis."""

    times: np.ndarray
    shape: tuple[bytes, bytes]
    """Its tree's series and forks, as bytes, which are quick to compare."""
    synopsis: SynopsisArrays
    slack: np.ndarray | None

    @classmethod
    def of(cls, synopsis: Synopsis, k: int) -> "SynopsisBlock":
        tree, top = tree_of(synopsis.forks), synopsis.top.truncated(k)
        series, forks = synopsis.series.astype(np.int32), synopsis.forks.astype(np.uint8)
        prepared = SynopsisArrays.of(tree, top, synopsis.counts, synopsis.baseline)
        # A view would keep its whole file or table alive, far beyond what `size` counts.
        times, *arrays = (read_only(array.copy()) for array in (synopsis.times, *prepared))
        return cls(
            times, (series.tobytes(), forks.tobytes()), SynopsisArrays(*arrays), synopsis.slack
        )

    def size(self) -> int:
        arrays = (self.times, *self.synopsis)
        return sum(map(len, self.shape)) + sum(array.nbytes for array in arrays)


def states(
    aggregation: Aggregation, blocks: Iterable[SynopsisBlock], span: Span
) -> Iterator[States]:
    """Yield the states of `span` in time order. Blocks with one tree share the work on it."""
    for (series, forks), alike in groupby(blocks, attrgetter("shape")):
        leaves = np.frombuffer(series, np.int32)
        groups = np.where(leaves == NOBODY, 0, aggregation.group_of[leaves] + 1)
        is_used = np.bincount(groups) > 0
        is_used[0] = False
        if not is_used.any():
            continue
        used = np.flatnonzero(is_used).astype(np.int32) - 1
        tree = tree_of(np.frombuffer(forks, np.uint8))
        groups = (np.cumsum(is_used) - 1)[groups]
        for times, sums in _tick_sums(GroupSummer(tree, groups, len(used)), groups, alike):
            ticks = slice(*np.searchsorted(times, span))
            found = _by_pane(aggregation.windows, times[ticks], sums[:, ticks])
            yield replace(found, group=used[found.group])


def _tick_sums(
    summer: GroupSummer, groups: np.ndarray, blocks: Iterable[SynopsisBlock]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield ticks and their groups' sums, for as many blocks at once as fit the CPU's cache."""
    times, sums, cells = [], [], 0
    for block in blocks:
        times.append(block.times)
        sums.append(summer.sums(block.synopsis))
        if block.slack is not None:
            _add_slack(sums[-1][2], groups, block.synopsis.counts * block.slack)
        if (cells := cells + sums[-1][0].size) >= _CELLS_AT_ONCE:
            yield np.concatenate(times), np.concatenate(sums, axis=1) if sums[1:] else sums[0]
            times, sums, cells = [], [], 0
    if times:
        yield np.concatenate(times), np.concatenate(sums, axis=1)


def _add_slack(errors: np.ndarray, groups: np.ndarray, slack: np.ndarray) -> None:
    """Add each series' `slack` (ticks or 1, series) to `errors` (ticks, groups)."""
    totals = np.zeros((errors.shape[1] + 1, len(slack)))  # the last takes those of no group
    np.add.at(totals, groups, slack.T)
    errors += totals[:-1].T


def _by_pane(windows: Windows, times: np.ndarray, sums: np.ndarray) -> States:
    starts = windows.pane_start(times)
    opens = np.ones(len(starts), dtype=bool)
    opens[1:] = starts[1:] != starts[:-1]
    states = np.zeros((np.count_nonzero(opens), sums.shape[2], kernels.WIDTH))
    kernels.absorb_ticks(np.cumsum(opens) - 1, read_only(sums), states.reshape(-1, kernels.WIDTH))
    return of_grid(starts[opens], {Sum(): states})
