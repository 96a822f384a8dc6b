"""Searching an event log unasked: how much of it, and which patterns are more than chance."""

import numpy as np
import pandas as pd

from streamcube.cube.store.parts import identifier
from streamcube.cube.timeline.durations import Duration
from streamcube.cubes import Cube
from streamcube.events import EventLog

_CHANCE = 0.05
_MICROSECOND = pd.Timedelta(1, "us")


def newest_events(cube: Cube, name: str, most: int) -> tuple[EventLog, list[str]]:
    """About so many, with a note if that leaves some out."""
    log = cube.events(name)
    since = cube.sql(
        f"select time from {identifier(name)} order by time desc limit 1 offset {most}"
    )
    if since.empty:
        return log, []
    note = f"Only the newest {most:,} events were searched."
    return log.sel(slice(since["time"].item(), None)), [note]


def beyond_chance(
    patterns: pd.DataFrame, events: pd.DataFrame, within: str, period: str, least_streams: int
) -> pd.DataFrame:
    """Those too widespread or too often repeated for items that arrive independently.

    Chance has each item keep its share of the log, and each stream its own steady rate. The bar
    allows for the number of sets and of periods in which a pattern could have turned up.
    """
    from scipy.special import comb, pdtrc

    if patterns.empty:
        return patterns
    gaps = np.diff(np.unique((events["time"] - events["time"].min()) / _MICROSECOND))
    # Events that are stamped alike may lie a whole step of their clock apart.
    near = Duration.parse(within, zero=True).nominal + (gaps.min() if len(gaps) else 1)
    whole = gaps.sum() + near
    long = min(whole, Duration.parse(period, zero=True).nominal + near)
    shares = events["item"].value_counts(normalize=True).to_dict()
    loads, streams = np.unique(events["stream"].value_counts(), return_counts=True)
    kept = []
    for items, support, repeats in patterns[["items", "support", "repeats"]].to_numpy():
        nearby = np.outer(loads * near / whole, [shares[item] for item in items])
        sightings = len(items) * nearby.clip(max=1).prod(axis=1) * long / near
        expected = streams @ -np.expm1(-sightings)
        widespread = pdtrc(support - 1, expected) * support * whole / long
        spans = pdtrc(least_streams - 1, expected) * least_streams * whole / long
        chance = min(widespread, pdtrc(repeats - 1, spans))
        kept.append(chance * comb(len(shares), len(items)) < _CHANCE)
    return patterns[np.array(kept)]
