"""Works out from a sample of readings which labels identify a series, and how they nest."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from streamcube.readers.inference.profiles import is_identifier
from streamcube.readers.inference.sample import FILE, Sample

_FEW_CLASHES = 0.005
_LEAST_READINGS_EACH = 2
_SLIGHT_OVERLAP = 0.1
_COUNTING = re.compile(r"(?i)\d+|(?<![a-z])(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*")


def clashing(rows: pd.DataFrame, labels: Sequence[str]) -> float:
    """The share of readings that would replace another, were these the only labels."""
    return float(rows.duplicated([FILE, "measure", *labels, "time"]).mean())


def identifying(
    rows: pd.DataFrame, known: list[str], candidates: Sequence[str], has_clock: bool
) -> list[str]:
    """`known`, and those candidates that tell series apart, unlike a status or a comment."""
    chosen = list(known)
    while True:
        series, clashes = _count(rows, [FILE, "measure", *chosen]), clashing(rows, chosen)
        fill = {}
        for name in candidates:
            finer = _count(rows, [FILE, "measure", *chosen, name])
            if not series < finer <= len(rows) / _LEAST_READINGS_EACH:
                continue
            left = clashing(rows, [*chosen, name])
            settles = clashes - left > _FEW_CLASHES
            named = is_identifier(name) and chosen == known
            if settles or named or not has_clock or _interleave(rows, chosen, name):
                fill[name] = (settles, (1 - left) / finer)
        if not fill:
            return _without_needless(rows, chosen, known)
        chosen.append(max(fill, key=fill.__getitem__))


def _without_needless(rows: pd.DataFrame, chosen: list[str], known: list[str]) -> list[str]:
    for name in chosen[len(known) :]:
        if is_fixed_by(rows, name, others := [each for each in chosen if each != name]):
            chosen = others
    return chosen


def _count(rows: pd.DataFrame, names: Sequence[str]) -> int:
    return len(rows) - int(rows.duplicated(list(names)).sum()) if names else 1


def is_fixed_by(rows: pd.DataFrame, name: str, others: Sequence[str]) -> bool:
    return _count(rows, list(dict.fromkeys([*others, name]))) == _count(rows, others)


def gaps(rows: pd.DataFrame, labels: Sequence[str]) -> pd.Series:
    """The microseconds from each reading to the one before it in its series."""
    ordered = rows.sort_values("time")
    steps = ordered.groupby([FILE, "measure", *labels], dropna=False)["time"].diff()
    return steps[steps > 0]


def _interleave(rows: pd.DataFrame, chosen: list[str], name: str) -> bool:
    """Whether its members report side by side, each at times of its own."""
    pooled, own = gaps(rows, chosen), gaps(rows, [*chosen, name])
    if own.empty or own.median() < 1.5 * pooled.median():
        return False
    return _regularity(own) >= _regularity(pooled) - 0.1


def _regularity(steps: pd.Series) -> float:
    return float(np.isclose(steps, steps.median(), rtol=0.2).mean())


def nest(
    rows: pd.DataFrame, chosen: list[str], candidates: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The levels from coarse to fine, and the attributes. Crossed labels keep the file's order."""
    members = rows[list(dict.fromkeys([*chosen, *candidates]))].drop_duplicates()
    fixed = [c for c in candidates if c not in chosen and is_fixed_by(members, c, chosen)]
    place = {name: n for n, name in enumerate(candidates)}
    waiting, levels = sorted(chosen, key=lambda name: place.get(name, -1)), []
    while waiting:
        tops = (a for a in waiting if not any(_holds(members, b, a) for b in waiting))
        levels.append(top := next(tops))
        waiting.remove(top)
    for name in sorted(fixed, key=lambda name: -members[name].nunique()):
        if levels and members[name].notna().all() and _holds(members, name, levels[0]):
            levels.insert(0, name)
    return levels, [name for name in fixed if name not in levels]


def _holds(members: pd.DataFrame, outer: str, inner: str) -> bool:
    fewer = 1 < _count(members, [outer]) < _count(members, [inner])
    return fewer and is_fixed_by(members, outer, [inner])


def parts_that_label(
    sample: Sample, labels: list[str], parts: dict[str, list[str]], kept: Collection[str]
) -> list[str]:
    """The parts of paths that name series, unlike those that number the months of a log."""
    if not parts:
        return []
    series = sample.rows[[FILE, "measure", *labels]].drop_duplicates()
    spans = pd.DataFrame.from_dict(sample.spans, orient="index", columns=["(first)", "(last)"])
    series = series.join(spans, on=FILE).join(pd.DataFrame(parts), on=FILE).sort_values("(first)")
    needed = list(parts)
    for part in reversed(parts):
        others = [name for name in needed if name != part]
        alike = series.groupby(["measure", *labels, *others], dropna=False)
        overlap = alike["(last)"].shift() - series["(first)"]
        collide = (overlap >= _SLIGHT_OVERLAP * (series["(last)"] - series["(first)"])).any()
        numbered = len({_COUNTING.sub("", name) for name in parts[part]}) == 1
        if part not in kept and not collide and (numbered or labels or overlap.isna().all()):
            needed = others
    return needed
