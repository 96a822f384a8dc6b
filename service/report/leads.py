"""Series that follow one another after a delay."""

import numpy as np
import pandas as pd

from streamcube.cube.timeline.durations import Duration
from streamcube.cube.wording import counted
from streamcube.service.report.charts import lag_chart, line_chart
from streamcube.service.report.groups import check_pairs, compared, described, overlap_of
from streamcube.service.report.scope import Scope
from streamcube.service.report.sections import MOST_ROWS, Card, Section
from streamcube.service.searches import notable_rows

_LONGEST_LAG = 24
_LEAST_STRENGTH = 0.3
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
    rows, _ = notable_rows(query, has_dates=scope.clock.has_dates, limit=_MOST_CHECKED)
    rows = rows.sort_values("r", key=abs, ascending=False, kind="stable")
    section = Section(columns=("Leader", "Follower", "Delay", "r"))
    section.call = query.notable(limit=_MOST_CHECKED).description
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
        section.cards.append(_card(scope, alike.iloc[0], reach, sentence))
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


def _bundles(scope: Scope, rows: pd.DataFrame) -> list[pd.DataFrame]:
    """Pairs with one delay between the same regions tell one story."""

    def region(name: str) -> str:
        labels = scope.parts(scope.keys[name][1])[0]
        return "/".join(labels[:2]) if len(labels) > 2 else name

    keys = [rows["follower"].map(region), rows["lag"], rows["r"] > 0]
    return [own for _, own in rows.groupby(keys, sort=False)]


def _sentence(scope: Scope, alike: pd.DataFrame) -> str:
    best = alike.iloc[0]
    leader, follower = (described(scope, list(set(alike[s]))) for s in ("leader", "follower"))
    way = "the same way" if best["r"] > 0 else "the other way"
    among = f" for the best of {len(alike):,} pairs" if len(alike) > 1 else ""
    delay = _delay(scope, best["lag"])
    return f"{follower} followed {leader} by {delay}, moving {way} (r = {best['r']:.2f}{among})."


def _card(scope: Scope, row: pd.Series, reach: int, sentence: str) -> Card:
    pair, lag = [row["leader"], row["follower"]], int(row["lag"])
    cells = scope.compared[pair].diff() if scope.differenced else scope.compared[pair]
    x, y = (cells[name] - cells[name].mean() for name in pair)
    agreement = np.sign(row["r"]) * x * y.shift(-lag)
    end = int(agreement.fillna(0).rolling(_CELLS_SHOWN // 2, min_periods=1).sum().argmax())
    names = [scope.called(*scope.keys[name]) for name in pair]
    shown = scope.compared[pair].head(max(end + _CELLS_SHOWN // 4, _CELLS_SHOWN)).tail(_CELLS_SHOWN)
    caption = "Where it is clearest; each on its own scale"
    named = dict(shown.set_axis(names, axis=1).items())
    lines = line_chart(named, scope.clock, caption, scaled=True)
    strengths = pd.Series({each: x.corr(y.shift(-each)) for each in range(-reach, reach + 1)})
    words = {0: "0" if lag * 5 > reach else "", lag: _delay(scope, lag)}
    return Card(f"{names[0]} leads {names[1]}", sentence, [lines, lag_chart(strengths, lag, words)])
