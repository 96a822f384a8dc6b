"""Series that move together, or against each other."""

import numpy as np
import pandas as pd

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.wording import counted, listing, shared_start
from streamcube.reduction.hierarchy import natural_key
from streamcube.service.report.charts import line_chart, pooled
from streamcube.service.report.scope import Scope
from streamcube.service.report.sections import MOST_ROWS, Card, Section
from streamcube.service.searches import notable_rows

_FEWEST_CELLS = 20
_THRESHOLDS = (0.8, 0.7, 0.6, 0.5)
_MOST_CARDS = 6
_MOST_LINES = 4
_MOST_POINTS = 240
"""Few enough that noisy lines can be told apart."""


def check_pairs(scope: Scope) -> None:
    if len(scope.keys) < 2:
        raise StreamCubeError("It takes two series that vary, and there is only one.")
    scope.check_length(_FEWEST_CELLS)


def overlap_of(scope: Scope) -> int:
    return max(_FEWEST_CELLS - 4, len(scope.compared) // 10)


def compared(scope: Scope) -> str:
    return f"{'changes' if scope.differenced else 'values'}, in steps of {scope.paired.step}"


def together(scope: Scope) -> Section:
    check_pairs(scope)
    thresholds = _THRESHOLDS if scope.tuning.threshold is None else (scope.tuning.threshold,)
    query = scope.mined.correlations(
        method="spearman",
        threshold=thresholds[-1],
        sign="both",
        top=8,
        min_overlap=overlap_of(scope),
    )
    found, left_out = notable_rows(query, has_dates=scope.clock.has_dates)
    found = found.assign(strength=found["r"].abs())
    but = ", other than by a daily or yearly cycle" if "cycle" in left_out else ""
    threshold, groups = _clearest(found, thresholds, len(scope.keys))
    section = Section(columns=("Series", "Members", "Typical r"), call=query.notable().description)
    section.summary = (
        f"{counted(len(groups), 'group')} of series that move together{but}."
        if groups
        else f"No two series move closely together{but}."
    )
    section.method = (
        f"Two series are linked if the rank correlation of their {compared(scope)}, is at least "
        f"{threshold:g} either way. A group is a chain of links. {scope.paired.remark}"
    )
    for place, links in enumerate(groups[:MOST_ROWS]):
        members = _members(links)
        names = described(scope, members)
        typical = links["strength"].median() if len(links) > 1 else links["r"].item()
        section.rows.append((f"{len(members):,}", described(scope, members, 12), f"{typical:.2f}"))
        if place < _MOST_CARDS:
            section.findings.append(sentence := _sentence(names, members, links, typical))
            section.cards.append(_card(scope, links, sentence))
    return section


def _clearest(
    pairs: pd.DataFrame, thresholds: tuple[float, ...], series: int
) -> tuple[float, list[pd.DataFrame]]:
    """The strictest threshold that links a fair share of the series, or else the loosest."""
    for threshold in thresholds:
        links = pairs[pairs["strength"] >= threshold]
        if len(_members(links)) >= max(2, series / 20):
            break
    return threshold, _connected(links)


def _members(links: pd.DataFrame) -> list[str]:
    return sorted({*links["a"], *links["b"]}, key=natural_key)


def _connected(links: pd.DataFrame) -> list[pd.DataFrame]:
    """The links of each group, the largest first."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    if links.empty:
        return []
    names = pd.Index(_members(links))
    a, b = names.get_indexer(links["a"]), names.get_indexer(links["b"])
    graph = coo_array((np.ones(len(a)), (a, b)), shape=(len(names), len(names)))
    groups = [own for _, own in links.groupby(connected_components(graph, directed=False)[1][a])]
    return sorted(groups, key=lambda own: (-len(_members(own)), -own["strength"].median()))


def described(scope: Scope, names: list[str], most: int = 4) -> str:
    """Such as "co2 in 413, 415 and 417", by the regions that hold them if they are many."""
    keys = [scope.keys[name] for name in names]
    measures = sorted({measure for measure, _ in keys}, key=natural_key)
    places = sorted({series for _, series in keys}, key=natural_key)
    if scope.info["series"] == 1:
        return listing(measures, most)
    if len(names) <= 2 and len(measures) == len(places) == len(names):
        return listing([scope.called(*key) for key in keys])
    paths, tags = zip(*map(scope.parts, places), strict=True)
    if not paths[0] or (any(tags) and len(places) <= most + 1):
        where = listing(list(map(scope.place, places)), most)
    else:
        where = _where(list(dict.fromkeys(paths)), most)
    return where if measures == ["value"] else f"{listing(measures, most)} in {where}"


def _where(paths: list[tuple[str, ...]], most: int) -> str:
    if len(paths[0]) == 2 and len(paths) > 2 and shared_start(paths) == 1:
        return f"{paths[0][0]} ({listing([path[1] for path in paths], most)})"
    for depth in range(len(paths[0]), 1, -1):
        regions = list(dict.fromkeys("/".join(path[:depth]) for path in paths))
        if len(regions) <= most + 1:
            return listing(regions, most)
    return listing(["/".join(path) for path in paths], most)


def _sentence(names: str, members: list[str], links: pd.DataFrame, typical: float) -> str:
    if len(members) == 2:
        how = "rise and fall together" if typical > 0 else "move in opposite directions"
        return f"{names} {how} (r = {typical:.2f})."
    how = "rise and fall together" if (links["r"] > 0).all() else "move with or against each other"
    return f"{len(members):,} series {how}: {names} (typical r = {typical:.2f})."


def _card(scope: Scope, links: pd.DataFrame, sentence: str) -> Card:
    ends = pd.concat([links.set_index(side)["strength"] for side in "ab"])
    shown = ends.groupby(level=0).sum().nlargest(_MOST_LINES).index
    cells = pooled(scope.compared[shown], _MOST_POINTS)
    lines = {scope.called(*scope.keys[name]): cells[name] for name in shown}
    chart = line_chart(lines, scope.clock, "Each on its own scale", scaled=True)
    return Card(described(scope, _members(links), 2), sentence, [chart])
