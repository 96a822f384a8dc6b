"""Sums from a synopsis for any groups of leaves, without rebuilding the leaves."""

import math
from typing import NamedTuple

import numpy as np

from streamcube.reduction.bounds import EPSILON, MISMATCH, dropped_error
from streamcube.reduction.compiling import entry, helper
from streamcube.reduction.hierarchy import Tree
from streamcube.reduction.links import GROUP, LEFT, NEXT, NODE, RIGHT, Links, Visit

_CANCELLED = 2.0**-10  # A difference this much smaller than its terms is summed afresh.
# Columns of the table of groups.
_READINGS, _BASE, _BASE_LOST, _BASE_SCALE, _REPEATS, _NORM1, _NORM2, _TERMS = range(8)


class Scratch(NamedTuple):
    before: np.ndarray
    """(leaves + 1, 2): the series present, and the readings, before each leaf."""
    readings: np.ndarray
    effects: np.ndarray
    found_at: np.ndarray
    """For each link, 1 + the tick whose counts its effect was found for."""
    chains: np.ndarray
    totals: np.ndarray
    moved: np.ndarray
    kept_at: np.ndarray


def scratch(tree: Tree, links: int, group_count: int) -> Scratch:
    readings, effects, found_at = np.zeros((3, links))
    return Scratch(
        np.zeros((tree.leaves + 1, 2), np.int64),
        readings,
        effects,
        found_at,
        np.zeros(group_count, np.int64),
        np.zeros((group_count, 8)),
        np.zeros((group_count, 4)),
        np.zeros(tree.leaves - 1),
    )


@helper
def two_sum(total: float, lost: float, term: float) -> tuple[float, float]:
    """Knuth's two-sum: `lost` gathers the rounding errors, however many terms there are."""
    new = total + term
    added = new - total
    return new, lost + ((total - (new - added)) + (term - added))


@helper
def _total_leaves(
    runs: np.ndarray, row: np.ndarray, groups: np.ndarray, baseline: np.ndarray, work: Scratch
) -> bool:
    """Start the table of groups afresh, with what depends on the leaves alone.

    Returns whether, within each group's runs, the series present have equally many readings.
    """
    before, totals = work.before, work.totals
    for group in range(len(totals)):
        work.chains[group] = 0
        for column in range(totals.shape[1]):
            totals[group, column] = 0.0
    present, readings, is_even = 0, 0, True
    for run in range(len(runs) - 1):
        first, group = runs[run], groups[runs[run]]
        own = totals[max(group, 0)]
        base, lost, repeats, scale = own[_BASE], own[_BASE_LOST], own[_REPEATS], own[_BASE_SCALE]
        most = 0
        for leaf in range(np.uint64(first), np.uint64(runs[run + 1])):
            count, after = row[leaf], leaf + np.uint64(1)
            present, readings, most = present + (count > 0), readings + count, max(most, count)
            before[after, 0], before[after, 1] = present, readings
            base, lost = two_sum(base, lost, count * baseline[leaf])
            # The mean of c readings may be off by c epsilons, and counts c times.
            repeated = count * (count + 4.0)
            repeats, scale = repeats + repeated, scale + repeated * EPSILON * abs(baseline[leaf])
        if group >= 0:
            own[_BASE], own[_BASE_LOST], own[_REPEATS], own[_BASE_SCALE] = (
                base,
                lost,
                repeats,
                scale,
            )
            own[_READINGS] += readings - before[first, 1]
            is_even &= readings - before[first, 1] == most * (present - before[first, 0])
    return is_even


@helper
def _sides(links: Links, before: np.ndarray, node: int) -> tuple[float, float]:
    """The series present under each side of a node."""
    middle = before[links.middle[node], 0]
    left, right = middle - before[links.start[node], 0], before[links.stop[node], 0] - middle
    return float(left), float(right)


@helper
def _find_effects(links: Links, visit: Visit, work: Scratch, mark: float) -> None:
    """Find each link's effect, and per group their norms and a chain of those that are not 0."""
    table, beneath = links.table, visit.beneath
    before, readings, effects, found_at, chains, totals, _, _ = work
    for at in range(len(beneath)):
        readings[beneath[at, 0]] = before[beneath[at, 2], 1] - before[beneath[at, 1], 1]
    for link in visit.links:
        left, right = readings[table[link, LEFT]], readings[table[link, RIGHT]]
        readings[link] = left + right
        left_size, right_size = _sides(links, before, np.int64(table[link, NODE]))
        # Products of whole numbers, so that a node which weighs its sides evenly gives exactly 0.
        if left * right_size != right * left_size:
            size, group = left_size + right_size, table[link, GROUP]
            unit = math.sqrt(before[len(before) - 1, 0] / (left_size * right_size * size))
            effect = left * (unit * right_size) - right * (unit * left_size)
            effects[link], found_at[link] = effect, mark
            totals[group, _NORM1] += abs(effect)
            totals[group, _NORM2] += effect * effect
            totals[group, _TERMS] += 1
            table[link, NEXT], chains[group] = chains[group], link


@helper
def _has_changed(rows: np.ndarray, tick: int) -> bool:
    differs = False
    for leaf in range(rows.shape[1]):
        differs |= rows[tick, leaf] != rows[tick - 1, leaf]
    return differs


@entry
def sum_groups(
    linked: Links,
    upper: Visit,
    whole: Visit,
    work: Scratch,
    mean: np.ndarray,
    kept: np.ndarray,
    values: np.ndarray,
    limits: np.ndarray,
    counts: np.ndarray,
    baseline: np.ndarray,
    groups: np.ndarray,
    results: np.ndarray,
) -> None:
    """Any groups. While the counts stay the same, a tick visits only its kept nodes."""
    links, spans, mark = linked.table, linked.spans, 0.0
    before, _, effects, found_at, chains, totals, moved, kept_at = work
    for tick in range(len(mean)):
        if tick == 0 or (tick < len(counts) and _has_changed(counts, tick)):
            is_even = _total_leaves(linked.runs, counts[tick], groups, baseline, work)
            mark = tick + 1.0
            _find_effects(linked, upper if is_even else whole, work, mark)
        for rank in range(kept.shape[1]):
            node = np.int64(kept[tick, rank])
            if node < 0:
                continue
            left_size, right_size = _sides(linked, before, node)
            if left_size * right_size == 0:
                raise ValueError(MISMATCH)
            kept_at[node] = tick + 1
            for link in range(spans[node, 0], spans[node, 1]):
                if found_at[link] != mark:
                    continue
                group, effect = links[link, GROUP], effects[link]
                moved[group, 0], moved[group, 1] = two_sum(
                    moved[group, 0], moved[group, 1], values[tick, rank] * effect
                )
                moved[group, 2] += abs(effect)
                moved[group, 3] += effect * effect
        for group in range(len(totals)):
            count = totals[group, _READINGS]
            if count == 0:
                continue
            slack = 1 + 2 * totals[group, _TERMS] * EPSILON
            norm1 = totals[group, _NORM1] * slack - moved[group, 2]
            norm2 = totals[group, _NORM2] * slack - moved[group, 3]
            if norm2 < _CANCELLED * totals[group, _NORM2]:
                norm1, norm2, link = 0.0, 0.0, chains[group]
                while link:
                    if kept_at[links[link, NODE]] != tick + 1:
                        norm1 += abs(effects[link])
                        norm2 += effects[link] * effects[link]
                    link = links[link, NEXT]
            rounding = count * limits[3, tick] + totals[group, _REPEATS] * limits[2, tick]
            rounding += totals[group, _BASE_SCALE]
            residual = count * mean[tick] + (moved[group, 0] + moved[group, 1])
            results[0, tick, group] = totals[group, _BASE] + (totals[group, _BASE_LOST] + residual)
            results[1, tick, group] = count
            results[2, tick, group] = dropped_error(limits, tick, norm1, norm2) + rounding
            for column in range(4):
                moved[group, column] = 0.0
