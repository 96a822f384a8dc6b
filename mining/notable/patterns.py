"""Which sets of items come together more than independent items would."""

import numpy as np
import pandas as pd

from streamcube.mining.cooccurrence.spec import CooccurrenceSpec

_CHANCE = 0.05
_MICROSECOND = pd.Timedelta(1, "us")


def judge_patterns(
    patterns: pd.DataFrame, events: pd.DataFrame, spec: CooccurrenceSpec
) -> list[str | None]:
    """A set stands if it is too widespread, or too often repeated, for chance.

    Chance has each item keep its share of the log, and each stream its own steady rate. The bar
    allows for the number of sets and of periods in which a pattern could have turned up.
    """
    from scipy.special import comb, pdtrc

    gaps = np.diff(np.unique((events["time"] - events["time"].min()) / _MICROSECOND))
    # Events that are stamped alike may lie a whole step of their clock apart.
    near = spec.within + (gaps.min() if len(gaps) else 1)
    whole = gaps.sum() + near
    long = min(whole, spec.period + near)
    shares = events["item"].value_counts(normalize=True).to_dict()
    loads, streams = np.unique(events["stream"].value_counts(), return_counts=True)
    reasons = []
    for items, support, repeats in patterns[["items", "support", "repeats"]].to_numpy():
        nearby = np.outer(loads * near / whole, [shares[item] for item in items])
        sightings = len(items) * nearby.clip(max=1).prod(axis=1) * long / near
        expected = streams @ -np.expm1(-sightings)
        widespread = pdtrc(support - 1, expected) * support * whole / long
        spans = pdtrc(spec.min_streams - 1, expected) * spec.min_streams * whole / long
        chance = min(widespread, pdtrc(repeats - 1, spans))
        reasons.append(None if chance * comb(len(shares), len(items)) < _CHANCE else "chance")
    return reasons
