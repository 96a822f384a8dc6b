"""The CHAOS paper's visual correlation query: what moves with, or against, a box of cells."""

from typing import Literal

import numpy as np

from streamcube.cube.errors import StreamCubeError
from streamcube.cubes import Cube
from streamcube.service.dashboard.heat_map import RowsQuestion
from streamcube.service.dashboard.members import Members
from streamcube.service.dashboard.scope import Scope
from streamcube.service.dashboard.wire import Answer, packed

MOST_CELLS = 16_000_000
_MOST_COLUMNS = 8000
_LEAST_OVERLAP = 4
_SHOWN = 6
_ROUNDING = 1e-13


class BoxQuestion(RowsQuestion):
    among: Literal["region", "measure", "everything"] = "measure"
    compare: Literal["values", "changes"] = "values"


def related(cube: Cube, question: BoxQuestion) -> Answer:
    """Ranks the other regions of the level by Pearson's r with the mean of the boxed rows.

    A box of single series is compared with the single series of other measures, tagged or not.
    """
    scope = Scope(cube, question)
    boxed = scope.rows_between(question.first_row, question.last_row)
    if not boxed:
        raise StreamCubeError(f"{scope.members.name(scope.region)} has no {scope.measure}.")
    columns = scope.columns(400, _MOST_COLUMNS)
    measures = scope.snapshot.measures if question.among == "everything" else []
    within = scope.region if question.among == "region" else ()
    members = {name: Members.of(scope.snapshot, name) for name in [scope.measure, *measures]}
    is_finest = scope.depth == len(scope.levels)
    candidates = {
        measure: list(own.regions(len(own.levels) if is_finest else scope.depth, within))
        for measure, own in members.items()
    }
    if (count := sum(map(len, candidates.values()))) * len(columns) > MOST_CELLS:
        raise StreamCubeError(
            f"{count:,} series over {len(columns):,} windows are too many to compare at once. "
            "Draw a narrower box, choose a higher level, or look in this region only."
        )
    found: list[Answer] = []
    compared = 0
    view = scope.view(candidates[scope.measure], columns)
    if len(candidates) > 1:
        view = scope.rolled_up(cube.sel(), scope.depth, columns)
    layers = scope.cells_by_measure(view, candidates, columns)
    for (measure, rows), (cells, *_) in zip(candidates.items(), layers, strict=True):
        if question.compare == "changes":
            cells = np.diff(cells, prepend=np.nan)
        is_boxed = np.zeros(len(rows), dtype=bool)
        if measure == scope.measure:
            is_boxed[rows.index(boxed[0]) :][: len(boxed)] = True
            line = _mean(cells[is_boxed])
        r, n = pearson(line, cells)
        usable = np.flatnonzero(~np.isnan(r) & ~is_boxed)
        compared += len(usable)
        ranked = usable[np.argsort(-r[usable], kind="stable")]
        found += [
            {
                "name": members[measure].name(rows[row]),
                "path": rows[row],
                "measure": measure,
                "r": float(r[row]),
                "n": int(n[row]),
                "values": cells[row].copy(),
            }
            for row in dict.fromkeys([*ranked[:_SHOWN], *ranked[-_SHOWN:]])
        ]
    found.sort(key=lambda entry: -abs(entry["r"]))
    return {
        **columns.described(),
        "rows": len(boxed),
        "values": packed(line),
        "compared": compared,
        "positive": _strongest([entry for entry in found if entry["r"] > 0]),
        "negative": _strongest([entry for entry in found if entry["r"] < 0]),
        "notes": scope.notes,
    }


def _strongest(found: list[Answer]) -> list[Answer]:
    return [entry | {"values": packed(entry["values"])} for entry in found[:_SHOWN]]


def pearson(line: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's r with the line, over the cells that both have, and how many those are.

    r is NaN where either is constant, or they share under half of the line's cells or under four.
    """
    least = max(_LEAST_OVERLAP, np.isfinite(line).sum() / 2)
    shared = np.isfinite(cells) & np.isfinite(line)
    x, y = (_unit_deviations(np.where(shared, side, np.nan)) for side in (line, cells))
    r, n = np.einsum("ij,ij->i", x, y), shared.sum(axis=1)
    return np.where(n >= least, r.clip(-1, 1), np.nan), n


def _unit_deviations(rows: np.ndarray) -> np.ndarray:
    """Of length 1, with 0 for gaps; all NaN for a row that varies by no more than rounding."""
    means = _mean(rows.T)[:, None]
    deviations = np.nan_to_num(rows - means, copy=False)
    largest = np.abs(deviations).max(axis=1, keepdims=True)
    deviations /= np.where(largest > _ROUNDING * np.abs(means), largest, np.nan)
    return deviations / np.linalg.norm(deviations, axis=1, keepdims=True)


def _mean(cells: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.nansum(cells, axis=0) / (~np.isnan(cells)).sum(axis=0)
