"""Correlated groups and lag episodes, with settings that suit the cube unless they are given."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.regions import SERIES
from streamcube.cube.timeline.grid import Grid
from streamcube.cubes import Cube
from streamcube.reduction.hierarchy import natural_key
from streamcube.service.dashboard.members import Members, Path
from streamcube.service.dashboard.scope import Columns, Question, Scope
from streamcube.service.dashboard.wire import Answer, micros, records
from streamcube.service.links import LEAST_GAIN, lagged_r, without_cycle
from streamcube.views import View

MOST_FOR_GROUPS = 2000
MOST_FOR_LAGS = 200
_READABLE = (3, 100)
_COLUMNS = 300
_MOST_COLUMNS = 2000
_MOST_FINE_COLUMNS = 3000
_MOST_FINE_CELLS = 60_000
_MOST_CHECKED = 2000
_LEAST_SHARE_LEFT = 0.75
"""Of r, without the cycle. Episodes are short and many, so some would keep half by chance."""
_LENGTH = 48
_SHORTEST = 8
_THRESHOLDS = (0.9, 0.8, 0.7)
_CHANCE = 0.05
_ENOUGH = 3
_SHOWN = 300


class PairQuestion(Question):
    compare: Literal["values", "changes"] = "changes"
    threshold: float | None = Field(None, gt=0, lt=1)
    length: int | None = Field(None, ge=_SHORTEST, le=_MOST_COLUMNS)


class GroupQuestion(PairQuestion):
    sign: Literal["positive", "negative", "both"] = "positive"


class LagQuestion(PairQuestion):
    max_lag: int = Field(6, ge=1, le=48)


@dataclass(frozen=True)
class _Search:
    scope: Scope
    rows: list[Path]
    columns: Columns
    view: View
    length: int
    step: int
    thresholds: tuple[float, ...]
    """Tried in turn, until one finds enough."""

    def timed(self, found: pd.DataFrame) -> pd.DataFrame:
        """With `start` and `end` as the edges of the cells, in place of the cells' own times."""
        grid = Grid(self.columns.window, self.scope.snapshot.schema.zone)
        start, end = micros(found["start_time"]), grid.index(micros(found["end_time"])) + 1
        found = found.drop(columns=["start_time", "end_time"])
        return found.assign(start=start / 1000, end=grid.start(end) / 1000)

    def answer(self, threshold: float, found: pd.DataFrame) -> Answer:
        return {
            "level": self.scope.levels[len(self.rows[0]) - 1],
            "series": len(self.rows),
            "window": str(self.columns.window),
            "span": [end / 1000 for end in self.columns.span],
            "length": self.length,
            "threshold": threshold,
            "notes": self.scope.notes,
            "total": len(found),
            "found": records(found.head(_SHOWN)),
        }


def groups(cube: Cube, question: GroupQuestion) -> Answer:
    """A row for each set of members, with the periods in which they formed a group."""
    search = _search(cube, question, MOST_FOR_GROUPS)
    for threshold in search.thresholds:
        pairs = search.view.correlations(
            search.length, threshold=threshold, test="none", sign=question.sign, method="spearman"
        )
        found = search.timed(pairs.groups().to_pandas())
        if len(found) >= _ENOUGH:
            break
    periods: dict[tuple[str, ...], list[tuple[float, float]]] = {}
    for members, start, end in found[["members", "start", "end"]].itertuples(index=False):
        periods.setdefault(tuple(members), []).append((start, end))
    ranked = sorted(periods.items(), key=lambda group: (-len(group[1]), -len(group[0])))
    return search.answer(threshold, pd.DataFrame(ranked, columns=["members", "periods"]))


def lags(cube: Cube, question: LagQuestion) -> Answer:
    """Episodes with a real delay. One shorter than the window shows only in finer ones."""
    search = _search(cube, question, MOST_FOR_LAGS, question.max_lag)
    answer = _leads(search, question)
    if answer["total"] or question.window:
        return answer
    columns = min(_MOST_FINE_COLUMNS, _MOST_FINE_CELLS // len(search.rows))
    finer = _search(cube, question, MOST_FOR_LAGS, question.max_lag, columns)
    if len(finer.columns) < 2 * len(search.columns):
        return answer
    second = _leads(finer, question)
    return second if second["total"] else answer


def _leads(search: _Search, question: LagQuestion) -> Answer:
    for threshold in search.thresholds:
        episodes = search.view.lag_correlations(
            search.length,
            max_lag=question.max_lag,
            threshold=threshold,
            step=search.step,
            method="spearman",
        ).to_pandas()
        found = episodes[episodes["lag"] > 0].sort_values(
            "r", key=abs, ascending=False, kind="stable"
        )
        if question.threshold is None and len(found):
            found = found.head(_MOST_CHECKED)
            found = found[_convincing(search, question, found)]
        if len(found) >= _ENOUGH:
            break
    return search.answer(threshold, search.timed(found))


def _convincing(search: _Search, question: LagQuestion, episodes: pd.DataFrame) -> np.ndarray:
    """Which beat lag 0, and are more than a daily or yearly cycle."""
    scope, columns = search.scope, search.columns
    times = pd.to_datetime(columns.edges[:-1], unit="us", utc=True)
    cells = pd.DataFrame(
        scope.cells(search.rows, columns)[0].T,
        times.tz_convert(scope.snapshot.schema.zone),
        [scope.members.name(row) for row in search.rows],
    )
    ranks = (cells.diff() if question.compare == "changes" else cells).rank()
    rest = without_cycle(ranks, columns.window)
    layers = np.stack([ranks.to_numpy().T, (ranks if rest is None else rest).to_numpy().T])
    kept = []
    for row in episodes.itertuples():
        pair = [cells.columns.get_loc(name) for name in (row.leader, row.follower)]
        whole, left = layers[:, pair, cells.index.slice_indexer(row.start_time, row.end_time)]
        lagged = abs(lagged_r(whole[0], whole[1], row.lag))
        kept.append(
            lagged > abs(lagged_r(whole[0], whole[1], 0)) + LEAST_GAIN
            and np.sign(row.r) * lagged_r(left[0], left[1], row.lag) >= _LEAST_SHARE_LEFT * lagged
        )
    return np.array(kept, dtype=bool)


def _search(
    cube: Cube, question: PairQuestion, most: int, reach: int = 0, wanted: int = _COLUMNS
) -> _Search:
    scope = Scope(cube, question)
    if question.level:
        rows = scope.rows()
    elif SERIES not in scope.levels or len(rows := scope.rows(len(scope.levels))) > most:
        rows = scope.rows(scope.readable_depth(*_READABLE))
    if len(rows) < 2:
        raise StreamCubeError(
            f"It takes two series of {scope.measure} to compare, and this region has "
            f"{len(rows)} at this level. Choose a finer level or a wider region."
        )
    if len(rows) > most:
        total, rows = len(rows), _first_rows(scope.members, rows, most)
        scope.notes.append(
            f"Only the first {len(rows):,} of {total:,} series were searched. "
            "Choose a higher level, drill into a region, or search them all from Python."
        )
    scope.note_merged_tags(rows)
    columns = scope.columns(wanted, _MOST_COLUMNS)
    view = scope.view(rows, columns)
    # Whole windows lie on a fixed grid, so only half of the cells are sure to hold one.
    length = question.length or min(_LENGTH, (len(columns) - 1 - reach) // 2)
    if length < _SHORTEST:
        raise StreamCubeError(
            f"{len(columns)} windows of {columns.window} are too few to search. "
            "Choose a longer time or a shorter window, or wait for more readings."
        )
    step = max(1, length // 8) if reach else length
    # Neighbouring changes of noise are anticorrelated, so three of them count as two.
    independent = length / 1.5 if question.compare == "changes" else length
    comparisons = math.comb(len(rows), 2) * (2 * reach + 1) * len(columns) / step
    thresholds = (
        (question.threshold,) if question.threshold else _beyond_chance(independent, comparisons)
    )
    view = view.diff() if question.compare == "changes" else view
    return _Search(scope, rows, columns, view, length, step, thresholds)


def _beyond_chance(length: float, comparisons: float) -> tuple[float, ...]:
    """The round thresholds that noise is unlikely to pass even once (Student's t, Bonferroni)."""
    from scipy.special import stdtrit

    t = -stdtrit(length - 2, _CHANCE / (2 * max(1, comparisons)))
    least = t / math.sqrt(length - 2 + t**2)
    return tuple(r for r in _THRESHOLDS if r >= least) or (
        min(0.999, math.ceil(least * 1000) / 1000),
    )


def _first_rows(members: Members, rows: list[Path], most: int) -> list[Path]:
    """At most so many, ending with a whole region, so that their labels select just them."""
    labels = members.labels(rows)[1]
    ordered = sorted(labels, key=lambda own: list(map(natural_key, own)))
    first, beyond = ordered[0], ordered[most]
    shared = next(at for at in range(len(first)) if first[at] != beyond[at]) + 1
    kept = {own for own in ordered[:most] if own[:shared] != beyond[:shared]}
    return [row for row, own in zip(rows, labels, strict=True) if own in kept]
