"""Series that follow one another after a delay."""

from statistics import NormalDist

import numpy as np
import pandas as pd

from streamcube.cube.timeline.durations import Duration
from streamcube.cube.wording import counted
from streamcube.service.links import LEAST_GAIN, lagged_r
from streamcube.service.report.charts import lag_chart, line_chart
from streamcube.service.report.groups import check_pairs, compared, described, overlap_of
from streamcube.service.report.ordinary import beyond_the_cycle
from streamcube.service.report.scope import Scope
from streamcube.service.report.sections import MOST_ROWS, Card, Section

_LONGEST_LAG = 24
_LEAST_STRENGTH = 0.3
_CHANCE_OF_A_FALSE_LEAD = 0.001
_LOUDEST_ECHO = 0.7
_MOST_CHECKED = 2_000
_MOST_CARDS = 4
_CELLS_SHOWN = 160


def leads(scope: Scope) -> Section:
    check_pairs(scope)
    reach = _reach(scope)
    threshold = scope.tuning.threshold
    query = scope.mined.lag_correlations(
        max_lag=reach,
        threshold=_LEAST_STRENGTH if threshold is None else threshold,
        min_overlap=overlap_of(scope),
        top=8,
    )
    rows = query.to_pandas()
    rows = rows[(rows["lag"] > 0) & ~rows["at_limit"]]
    rows = rows.sort_values("r", key=np.abs, ascending=False, kind="stable").head(_MOST_CHECKED)
    cells = scope.mined_cells
    rows = rows[_convincing(rows, cells, reach)]
    rows = rows[beyond_the_cycle(scope, cells, rows[["leader", "follower", "lag", "r"]])]
    section = Section(columns=("Leader", "Follower", "Delay", "r"), call=query.description)
    section.summary = (
        f"{counted(len(rows), 'pair')} in which one series follows another."
        if len(rows)
        else "No series clearly follows another."
    )
    section.method = (
        f"Their {compared(scope)}, were compared at delays of up to {_delay(scope, reach)}. A lead "
        "counts only if it holds in ranks too, is clearly stronger than with no delay, and is more "
        f"than a shared rhythm. It does not prove a cause. {scope.paired.remark}"
    )
    for _, row in rows.head(MOST_ROWS).iterrows():
        names = (scope.called(*scope.keys[row[side]]) for side in ("leader", "follower"))
        section.rows.append((*names, _delay(scope, row["lag"]), f"{row['r']:.2f}"))
    for alike in _bundles(scope, rows)[:_MOST_CARDS]:
        section.findings.append(sentence := _sentence(scope, alike))
        section.cards.append(_card(scope, cells, alike.iloc[0], reach, sentence))
    return section


def _reach(scope: Scope) -> int:
    given = scope.tuning.max_lag
    if isinstance(given, str):
        return max(1, round(Duration.parse(given, "max_lag").nominal / scope.paired.window.nominal))
    return given if given is not None else int(np.clip(len(scope.compared) // 10, 3, _LONGEST_LAG))


def _delay(scope: Scope, lag: int) -> str:
    if scope.skips_empty:
        return counted(lag, "step")
    return scope.clock.length(lag * scope.paired.window.nominal)


def _convincing(rows: pd.DataFrame, cells: pd.DataFrame, reach: int) -> np.ndarray:
    """Among many pairs, two unrelated spikes often happen to line up. Ranks are not fooled."""
    tries = len(cells.columns) ** 2 * reach
    bar = NormalDist().inv_cdf(1 - _CHANCE_OF_A_FALSE_LEAD / tries)
    names = list({*rows["leader"], *rows["follower"]})
    ranks = {name: column.to_numpy() for name, column in cells[names].rank().items()}
    moves = (cells[names].diff().abs() > 0).sum()
    kept = []
    for row in rows.itertuples():
        pair, sign = (ranks[row.leader], ranks[row.follower]), np.sign(row.r)
        lagged, level = sign * lagged_r(*pair, row.lag), abs(lagged_r(*pair, 0))
        evidence = min(row.n, moves[row.leader], moves[row.follower])
        strong = lagged * np.sqrt(evidence) > bar and lagged > level + LEAST_GAIN
        kept.append(strong and _echo(*pair, row.lag, reach) < _LOUDEST_ECHO)
    return np.array(kept, dtype=bool)


def _echo(leader: np.ndarray, follower: np.ndarray, lag: int, reach: int) -> float:
    """The best match at a far longer delay, as a share of that at `lag`.

    Series with a rhythm, such as jobs that run hourly, match again a period later.
    """
    size = 2 * len(leader)
    x, y = (np.fft.rfft(np.nan_to_num(v - np.nanmean(v)), size) for v in (leader, follower))
    matches = np.abs(np.fft.irfft(x.conj() * y, size))
    far = np.roll(matches, -lag)[reach + 1 : size - reach]
    return float(far.max(initial=0) / matches[lag])


def _bundles(scope: Scope, rows: pd.DataFrame) -> list[pd.DataFrame]:
    """Pairs with one delay between the same regions tell one story."""

    def region(name: str) -> str:
        labels = scope.naming.parts(scope.keys[name][1])[0]
        return "/".join(labels[:2]) if len(labels) > 2 else name

    keys = [rows["follower"].map(region), rows["lag"], rows["r"] > 0]
    return [own for _, own in rows.groupby(keys, sort=False)]


def _sentence(scope: Scope, alike: pd.DataFrame) -> str:
    best = alike.iloc[0]
    leader, follower = (described(scope, list(set(alike[s]))) for s in ("leader", "follower"))
    way = "the same way" if best["r"] > 0 else "the other way"
    strength = f"r = {best['r']:.2f}" + (
        f" for the best of {len(alike):,} pairs" * (len(alike) > 1)
    )
    return (
        f"{follower} followed {leader} by {_delay(scope, best['lag'])}, moving {way} ({strength})."
    )


def _card(scope: Scope, cells: pd.DataFrame, row: pd.Series, reach: int, sentence: str) -> Card:
    pair, lag = [row["leader"], row["follower"]], int(row["lag"])
    centred = cells[pair] - cells[pair].mean()
    agreement = np.sign(row["r"]) * centred[pair[0]] * centred[pair[1]].shift(-lag)
    end = int(agreement.fillna(0).rolling(_CELLS_SHOWN // 2, min_periods=1).sum().argmax())
    end = int(np.clip(end + _CELLS_SHOWN // 4, _CELLS_SHOWN, None))
    shown = scope.compared.iloc[:end].tail(_CELLS_SHOWN)
    names = [scope.called(*scope.keys[name]) for name in pair]
    named = dict(zip(names, (shown[name] for name in pair), strict=True))
    lines = line_chart(
        named, scope.clock, "Where it is clearest; each on its own scale", scaled=True
    )
    x, y = (cells[name].to_numpy() for name in pair)
    strengths = pd.Series({each: lagged_r(x, y, each) for each in range(-reach, reach + 1)})
    words = {0: "0" if lag * 5 > reach else "", lag: _delay(scope, lag)}
    return Card(f"{names[0]} leads {names[1]}", sentence, [lines, lag_chart(strengths, lag, words)])
