"""The pairs to search, in tiles of bounded size."""

from dataclasses import dataclass
from itertools import combinations_with_replacement, product

import numpy as np

from streamcube.cube.tasks import batches
from streamcube.mining.lag import screen
from streamcube.mining.lag.search import Candidates, LagSearch
from streamcube.mining.pairing import Pairing

BLOCK = 1024
FEWEST_IN_BLOCK = 24
_LISTED_AT_ONCE = 4096
_SAMPLED_PAIRS = 1024


@dataclass(frozen=True, eq=False)
class BlockTile:
    """Each series of a block with each of another block; or, if that is None, with each other."""

    first: np.ndarray
    second: np.ndarray | None

    def __len__(self) -> int:
        size = len(self.first)
        return size * (size - 1) // 2 if self.second is None else size * len(self.second)

    def pairs(self) -> Candidates:
        rows, columns = np.indices((len(self.first), len(self.partners))).reshape(2, -1)
        is_once = slice(None) if self.second is not None else rows < columns
        return self._placed(Candidates.at_any_lag(rows[is_once], columns[is_once]))

    def screened(self, values: np.ndarray, search: LagSearch) -> Candidates:
        """The pairs that may pass in any of the consecutive windows that make up `values`."""
        second = None if self.second is None else values[self.second]
        return self._placed(screen.survivors(values[self.first], second, search))

    @property
    def partners(self) -> np.ndarray:
        return self.first if self.second is None else self.second

    def _placed(self, pairs: Candidates) -> Candidates:
        """Turn places in the two blocks into series, with the lower one first."""
        a, b = self.first[pairs.a], self.partners[pairs.b]
        if (a < b).all():
            return Candidates(a, b, pairs.bands)
        bands = np.where((a < b)[:, None], pairs.bands, pairs.bands[:, ::-1])
        return Candidates(np.minimum(a, b), np.maximum(a, b), bands)


Tile = BlockTile | Candidates
"""Pairs that are too scattered for matrix products are simply listed."""


def tiles_of(pairing: Pairing, *, halved: bool) -> list[Tile]:
    """Every pair that is asked for, once.

    `halved` cuts even a class that would fit one block, so that two workers can share it.
    """
    classes, firsts, seconds = pairing.classes, pairing.firsts, pairing.seconds
    sizes = np.bincount(classes)
    tiles: list[Tile] = []
    for large in np.flatnonzero(sizes >= FEWEST_IN_BLOCK):
        both, only_first, only_second = (
            np.flatnonzero((classes == large) & own)
            for own in (firsts & seconds, firsts & ~seconds, seconds & ~firsts)
        )
        tiles += _within(both, halved)
        tiles += _between(both, only_first) + _between(np.union1d(both, only_first), only_second)
    order = np.argsort(classes, kind="stable")
    rest = order[sizes[classes[order]] < FEWEST_IN_BLOCK]
    apart = range(1, FEWEST_IN_BLOCK)
    a = np.concatenate([rest[:-distance] for distance in apart])
    b = np.concatenate([rest[distance:] for distance in apart])
    is_pair = pairing.allows(a, b)
    return [tile for tile in tiles if len(tile)] + _listed(a[is_pair], b[is_pair])


def _within(ids: np.ndarray, halved: bool) -> list[Tile]:
    count = 2 if halved and BLOCK / 2 < len(ids) <= BLOCK else max(1, -(-len(ids) // BLOCK))
    return [
        BlockTile(first, None if second is first else second)
        for first, second in combinations_with_replacement(np.array_split(ids, count), 2)
    ]


def _between(some: np.ndarray, others: np.ndarray) -> list[Tile]:
    if min(len(some), len(others)) >= FEWEST_IN_BLOCK:
        return [BlockTile(*own) for own in product(batches(some, BLOCK), batches(others, BLOCK))]
    return _listed(np.minimum.outer(some, others).ravel(), np.maximum.outer(some, others).ravel())


def share_out(tiles: list[Tile], count: int) -> list[list[Tile]]:
    """Deal tiles into at most `count` shares with about equally many pairs."""
    shares: list[list[Tile]] = [[] for _ in tiles[:count]]
    loads = np.zeros(len(shares))
    for tile in sorted(tiles, key=len, reverse=True):
        lightest = int(loads.argmin())
        shares[lightest].append(tile)
        loads[lightest] += len(tile)
    return shares


def sample_of(tiles: list[Tile]) -> Candidates:
    """Draw some of the tiles' pairs, the same on every run."""
    random, sizes = np.random.default_rng(0), np.array([len(tile) for tile in tiles])
    counts = random.multinomial(min(_SAMPLED_PAIRS, 4 * sizes.sum()), sizes / sizes.sum())
    samples = [_sample(tile, n, random) for tile, n in zip(tiles, counts, strict=True) if n]
    a, b = np.sort(np.concatenate(samples, axis=1), axis=0)
    return Candidates.at_any_lag(a, b)[a != b]


def _sample(tile: Tile, count: int, random: np.random.Generator) -> np.ndarray:
    if isinstance(tile, Candidates):
        return random.choice(np.stack([tile.a, tile.b]), count, axis=1)
    return np.stack([random.choice(side, count) for side in (tile.first, tile.partners)])


def _listed(a: np.ndarray, b: np.ndarray) -> list[Tile]:
    return list(batches(Candidates.at_any_lag(a, b), _LISTED_AT_ONCE))
