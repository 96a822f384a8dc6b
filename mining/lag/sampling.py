"""How many rows to expect of a search, from some of its pairs in a few stretches of windows."""

from functools import partial

import numpy as np

from streamcube.mining.lag import cutting
from streamcube.mining.lag.scoring import Scorer
from streamcube.mining.lag.search import Candidates
from streamcube.mining.lag.tasks import LagSettings
from streamcube.mining.lag.tiles import Tile
from streamcube.mining.mined_view import ViewStretch
from streamcube.mining.windows import WindowGrid

_PAIRS = 1024
_WINDOWS = 32
_STRETCHES = 4


def expected_rows(settings: LagSettings, tiles: list[Tile], grid: WindowGrid, run: range) -> int:
    """Workers read the stretches, which hold only a small share of a long search's cells."""
    view, pairs = grid.view, _sample(tiles)
    spare = min(cutting.VALUES_PER_TASK // len(view.series), grid.cells) // grid.step
    size = min(len(run), _WINDOWS, 1 + max(1, spare))
    count = min(_STRETCHES, -(-len(run) // (3 * size)))
    firsts = np.linspace(0, len(run) - size, count).astype(int).tolist()
    samples = [run[first : first + size] for first in firsts]
    stretches = [view.stretch(grid.cells_of(starts)) for starts in samples]
    tasks = [partial(_rates, settings, pairs, *own) for own in zip(stretches, samples, strict=True)]
    work = sum(stretch.readings for stretch in stretches)
    rates = view.session.executor.run(tasks, "Estimating rows", work=work, share=0.05)
    passing, beginning = np.mean(rates, axis=0)
    return round((passing + beginning * (len(run) - 1)) * sum(map(len, tiles)))


def _sample(tiles: list[Tile]) -> Candidates:
    random, sizes = np.random.default_rng(0), np.array([len(tile) for tile in tiles])
    counts = random.multinomial(min(_PAIRS, 4 * sizes.sum()), sizes / sizes.sum())
    samples = [tile.sample(n, random) for tile, n in zip(tiles, counts, strict=True) if n]
    return Candidates.at_any_lag(*np.concatenate([(own.a, own.b) for own in samples], axis=1))


def _rates(
    settings: LagSettings, pairs: Candidates, stretch: ViewStretch, starts: range
) -> tuple[float, float]:
    """The share of windows that pass, and of those after the first that begin a row."""
    scorer = Scorer(stretch.read_by_pieces(), starts.start, settings.search, settings.method)
    r, lag, _ = scorer.scores(pairs, starts)
    passes = ~np.isnan(r)
    goes_on = (r[:, 1:] * r[:, :-1] > 0) & (np.sign(lag[:, 1:]) * lag[:, :-1] >= 0)
    begins = passes[:, 1:] & (settings.by_window | ~goes_on)
    return passes.sum() / max(1, passes.size), begins.sum() / max(1, begins.size)
