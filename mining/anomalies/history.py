"""Finds the regions that depart from their own past.

A series' residual is its value less its usual level, and a region's is the median of its
children's. A region's coefficient is its residual less what its parent accounts for. So a change
shows in one region only: the smallest that holds it.

Steps that look along time are cut by series, and those that look across series by time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamcube.cube.store.files import Workspace
from streamcube.cube.store.scratch import SharedArray
from streamcube.mining.anomalies import baselines, episodes, scoring
from streamcube.mining.anomalies.baselines import BLOCK, CENTRE_BLOCKS, DRIFT_BLOCKS, SPREAD_BLOCKS
from streamcube.mining.anomalies.episodes import HIGH, LOW, FlagJoiner, episodes_of
from streamcube.mining.anomalies.measures import Hierarchy
from streamcube.mining.anomalies.scoring import Flags, Parents, RegionBatch
from streamcube.mining.anomalies.statistics import ROUNDING, SortedRows, median
from streamcube.mining.mined_view import ViewStretch
from streamcube.mining.steps import SharedMatrix, StepRunner, gather, strips

LOOK_BACK = (CENTRE_BLOCKS + SPREAD_BLOCKS + DRIFT_BLOCKS + 4) * BLOCK + scoring.LONGEST_HOLD
"""A cell's score rests on it and so many cells before it."""
_SPREAD_PER_STEP = 0.35


def find(
    hierarchy: Hierarchy, joiner: FlagJoiner, stretch: ViewStretch, steps: StepRunner
) -> np.ndarray:
    """Flag one measure's cells in a stretch, and give pieces of episodes."""
    (matrix,) = steps.load([stretch], BLOCK)
    bands = steps.cut(matrix.series, matrix.cells)
    summaries = steps.map_to_parts(partial(_summarise, matrix.parts), bands)
    blocks = steps.cut(matrix.cells // BLOCK, 2 * matrix.series)
    common = np.hstack(steps.map(partial(_common, summaries), blocks))
    usual = steps.map_to_parts(partial(_centres_and_floors, common), summaries)
    roll_up = partial(_roll_up, steps.scratch, hierarchy, usual)
    layers, floors = zip(*steps.map(roll_up, matrix.parts, matrix.columns), strict=True)
    scorer = _BandScorer(hierarchy, joiner, matrix, layers, floors)
    return episodes.concat(steps.map(scorer, bands, usual))


def _summarise(parts: list[SharedArray], band: slice) -> np.ndarray:
    """Find each series' level and resolution in each block, as (blocks, 2, series)."""
    values = gather(parts, band)
    found = [baselines.levels_and_resolutions(values[rows]) for rows in strips(*values.shape)]
    return np.concatenate(found, axis=1).transpose(2, 0, 1)


def _common(summaries: list[SharedArray], blocks: slice) -> np.ndarray:
    """For each block: the median move, whether any series was heard, and the common resolution."""
    rows = gather(summaries, slice(max(0, blocks.start - 1), blocks.stop))
    if not blocks.start:
        rows = np.concatenate([np.full_like(rows[:1], np.nan), rows])
    levels, resolutions = rows[:, 0], rows[1:, 1]
    moves, heard = median(np.diff(levels, axis=0)), ~np.isnan(levels[1:]).all(axis=1)
    return np.stack([moves, heard, baselines.common_resolution(resolutions)])


def _centres_and_floors(common: np.ndarray, summary: SharedArray) -> np.ndarray:
    """Find each series' usual level and least spread in each block, as (blocks, 2, series)."""
    levels, resolutions = np.ascontiguousarray(summary.read().transpose(1, 2, 0))
    moves, heard, common_resolution = common
    swings = baselines.shared_swings(moves, heard)
    centres = np.concatenate(
        [baselines.centres(levels[rows], swings) for rows in strips(len(levels), swings.size)]
    )
    steps = np.where(np.isnan(resolutions), common_resolution, resolutions)
    floors = _SPREAD_PER_STEP * np.maximum(steps, ROUNDING * np.abs(centres))
    return np.stack([centres.T, floors.T], axis=1)


def _residuals(values: np.ndarray, centres: np.ndarray) -> np.ndarray:
    residual = values - centres
    residual[np.abs(residual) <= ROUNDING * np.abs(values)] = 0
    return residual


def _roll_up(
    scratch: Workspace | None,
    hierarchy: Hierarchy,
    usual: list[SharedArray],
    part: SharedArray,
    cells: slice,
) -> tuple[SharedArray, SharedArray]:
    """Compute the `_layers` and floors of the regions above the series, for one part's cells."""
    blocks = slice(cells.start // BLOCK, -(-cells.stop // BLOCK))
    values, (centres, floor) = part.read().T, gather(usual, blocks).transpose(1, 0, 2)
    block = np.arange(cells.start, cells.stop) // BLOCK - blocks.start
    floors = [floor]
    for families in reversed(hierarchy.families):
        floors.insert(0, np.empty((len(floor), sum(len(own) for own, _ in families))))
        for own, members in families:
            floors[0][:, own] = median(floors[1][:, members])
    layers = np.concatenate(
        [
            _layers(hierarchy, np.ascontiguousarray(values[rows]), centres[block[rows]])
            for rows in strips(*values.shape)
        ],
        axis=1,
    ).transpose(2, 0, 1)
    # With nothing above the total, a child whose siblings have a gap has no reference.
    layers[0, _CHILDREN] = np.isfinite(floors[1]).sum(axis=1)[block]
    begun_here = np.hstack(floors[:-1])[bool(cells.start % BLOCK) :].T
    return SharedArray.write(scratch, layers), SharedArray.write(scratch, begun_here)


_FIELDS = _RESIDUAL, _LOW, _HIGH, _CHILDREN, _MEAN = range(5)
"""Of a layer. Nearly all children are at or above the low, and nearly all at or below the high."""


def _layers(hierarchy: Hierarchy, values: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Roll (cells, series) up to (fields, cells, regions above the series)."""
    layers = np.empty((len(_FIELDS), len(values), hierarchy.offsets[-2]))
    below, present = _residuals(values, centres), np.isfinite(values)
    values = np.where(present, values, 0)
    for depth in reversed(range(hierarchy.depth)):
        layer, heads = layers[..., slice(*hierarchy.offsets[depth:][:2])], hierarchy.heads[depth]
        for own, members in hierarchy.families[depth]:
            ranked = SortedRows(below.take(members, axis=1))
            skip = ranked.count // 4 if depth else (ranked.count - 1) // 2
            fields = ranked.median, ranked.lowest(skip), ranked.highest(skip), ranked.count
            layer[:_MEAN, :, own] = fields
        counts = np.add.reduceat(present, heads, axis=1, dtype=np.int32)
        layer[_MEAN] = np.add.reduceat(values, heads, axis=1) / counts
        below = layer[_RESIDUAL]
    return layers


@dataclass(frozen=True, eq=False)
class _BandScorer:
    """Judges some series and all regions above them, but reports only those that begin there."""

    hierarchy: Hierarchy
    joiner: FlagJoiner
    matrix: SharedMatrix
    layers: Sequence[SharedArray]
    floors: Sequence[SharedArray]

    def __call__(self, band: slice, usual: SharedArray) -> np.ndarray:
        nothing = np.zeros((1, self.matrix.cells))
        parents, found = Parents(nothing, nothing, nothing + 1, nothing > 0), []
        for depth in range(self.hierarchy.depth):
            parents, pieces = self._of_regions(depth, band, parents)
            found += pieces
        return episodes.concat([*found, *self._of_series(band, usual, parents)])

    def _of_regions(
        self, depth: int, band: slice, parents: Parents
    ) -> tuple[Parents, list[np.ndarray]]:
        regions, heads, parent = self.hierarchy.over(band, depth)
        layer, floor = gather(self.layers, regions), gather(self.floors, regions)
        residual, low, high, children, means = layer.transpose(1, 0, 2)
        if not depth:  # no parent takes a daily cycle from the total, so its drift is no news
            floor = np.fmax(floor, baselines.drifts(residual))
        inherited = parents.shift[parent]
        shift = np.where(children > 1, np.clip(inherited, low, high), inherited)
        batch = RegionBatch(means, residual, floor, parents, parent, shift)
        flagged, found = np.zeros(residual.shape, dtype=bool), []
        is_own = heads >= band.start
        for rows in strips(*residual.shape):
            flags = scoring.judge(strip := batch.only(rows))
            flagged[rows][flags.row, flags.cell] = True
            own = flags[is_own[rows][flags.row]]
            found.append(self._pieces(own, regions.start + rows.start, strip))
        handed_down = Parents(inherited, shift, children, flagged)
        if self.hierarchy.has_tags and depth == self.hierarchy.depth - 1:
            handed_down = handed_down.passing_on(parents, parent)
        return handed_down, found

    def _of_series(self, band: slice, usual: SharedArray, parents: Parents) -> list[np.ndarray]:
        regions, _, parent = self.hierarchy.over(band, self.hierarchy.depth)
        values, found = gather(self.matrix.parts, band), []
        centres, floors = np.ascontiguousarray(usual.read().transpose(1, 2, 0))
        for rows in strips(*values.shape):
            residual = _residuals(values[rows], np.repeat(centres[rows], BLOCK, axis=1))
            batch = RegionBatch(values[rows], residual, floors[rows], parents, parent[rows])
            found.append(self._pieces(scoring.judge(batch), regions.start + rows.start, batch))
        return found

    def _pieces(self, flags: Flags, first_region: int, batch: RegionBatch) -> np.ndarray:
        value = batch.values[flags.row, flags.cell]
        cells = episodes_of(
            first_region + flags.row,
            kind=np.where(flags.score > 0, HIGH, LOW),
            first=self.matrix.first + flags.cell,
            score=np.abs(flags.score),
            value=value,
            expected=value - flags.excess,
        )
        return self.joiner.pieces([cells])
