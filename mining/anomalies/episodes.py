"""Episodes as rows of numbers. A flagged cell is an episode of one cell, until it is joined."""

from collections.abc import Iterable
from typing import Any

import numpy as np

KINDS = ("high", "low", "silent", "stuck", "spike", "unlike_peers")
HIGH, LOW, SILENT, STUCK, SPIKE, UNLIKE_PEERS = range(len(KINDS))

EPISODE = np.dtype(
    [(name, np.int64) for name in ("region", "kind", "first", "last")]
    + [(name, np.float64) for name in ("score", "value", "expected")]
)


def episodes_of(region: np.ndarray, **columns: Any) -> np.ndarray:
    found = np.empty(len(region), EPISODE)
    for name, column in ({"region": region, "last": columns["first"]} | columns).items():
        found[name] = column
    return found


def concat(parts: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0, EPISODE), *parts])


def join(parts: Iterable[np.ndarray], pause: int) -> np.ndarray:
    """Merge those of one region and kind that have at most `pause` cells between them.

    The result has the score, value and expectation of the strongest; of equals, the earliest.
    """
    found = concat(parts)
    if not len(found):
        return found
    found = found[np.lexsort((found["first"], found["kind"], found["region"]))]
    earlier, later = found[:-1], found[1:]
    goes_on = (earlier["region"] == later["region"]) & (earlier["kind"] == later["kind"])
    begins = np.append(True, ~goes_on | (later["first"] - earlier["last"] > pause + 1))
    heads = np.flatnonzero(begins)
    joined = found[np.lexsort((-found["score"], np.cumsum(begins)))[heads]]
    joined["first"] = found["first"][heads]
    joined["last"] = np.maximum.reduceat(found["last"], heads)
    return joined
