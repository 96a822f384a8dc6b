"""How strongly two series' agreement speaks against chance, as the square of a normal score.

A pair is compared at several scales, over the cells that both have: by its levels, and by the
changes of its sums over blocks of 1, 2, 4, ... cells. Unrelated series that drift alike do not
also change alike, and a shared cycle shows at the scale of its swings. Where a few cells
make up the levels' r, the levels are also compared with those clipped. The best scale counts.

At each scale, r is held against Student's t with an effective number of cells. That is fewer than
n if both series have a memory, if a few cells make up r, or if either series seldom moves.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamcube.mining import signals
from streamcube.mining.signals import LANES, padded, scale_count
from streamcube.reduction.compiling import entry, helper, inlined
from streamcube.reduction.simd import aligned

_CELLS_KEPT = 1 << 21
_SPARE_ROWS = 2
_UNKNOWN = -1


class _Profiles(NamedTuple):
    """Series as the test sees them, a row each. A scale is worked out once a pair needs it."""

    sums: np.ndarray
    """float32: the series, and then its sums over ever longer blocks."""
    signals: np.ndarray
    """float32: what is compared at each scale in turn, centred and of norm 1."""
    memory: np.ndarray
    """(rows, scales): each signal's autocorrelation at lag 1."""
    spectra: np.ndarray
    """float32 (rows, scales, octaves)."""
    moves: np.ndarray
    """How many cells differ from the one before."""
    ready: np.ndarray
    """How many scales are worked out."""
    shared: np.ndarray
    """Room for one series, like `octave_sums`."""
    octave_sums: np.ndarray


class _Kept(NamedTuple):
    """Which profiles can serve further pairs. A series has one as leader and one as follower."""

    rounds: np.ndarray
    """The round in which its `counts` and `rows` were noted. Those of earlier rounds are void."""
    counts: np.ndarray
    rows: np.ndarray
    """0 if it has none yet."""
    state: np.ndarray
    """The present round, the rows that it has used, and its column and lag."""


class Evidence:
    """Weighs pairs of rows of a matrix, over so many cells from a column on."""

    def __init__(self, series: int, cells: int) -> None:
        self.series, self.cells, scales = series, cells, scale_count(cells)
        rows = _SPARE_ROWS + max(2, min(2 * series, _CELLS_KEPT // cells))
        self._profiles = _Profiles(
            np.empty((rows, 2 * cells + 2 * LANES), np.float32),
            aligned((rows, padded(4 * cells) + (scales + 1) * LANES), np.float32),
            np.empty((rows, scales)),
            aligned((rows, scales, padded(cells.bit_length())), np.float32),
            np.empty(rows, np.int64),
            np.empty(rows, np.int64),
            np.empty(cells),
            np.empty((2, cells), np.float32),
        )
        rounds, counts, kept_rows = np.zeros((3, 2 * series), np.uint32)
        self._kept = _Kept(rounds, counts, kept_rows, np.zeros(4, np.int64))
        self._values: np.ndarray | None = None

    def weigh(
        self,
        values: np.ndarray,
        pairs: tuple[np.ndarray, np.ndarray, np.ndarray],
        places: tuple[ArrayLike, ArrayLike],
        least: float,
        enough: float,
    ) -> np.ndarray:
        """The evidence for each of a, b and r, or 0 if it is below `least`; at most `enough`.

        `places` are their first columns, and by how many cells b follows a: for each, or one for
        all. Pairs in the same place share work if they come together.
        """
        (a, b, r), found = pairs, np.empty(len(pairs[0]))
        if values is not self._values:
            self._values, self._kept.state[2:] = values, _UNKNOWN
        if len(found):
            # Unsigned numbers spare the kernel Python's rule for negative indices.
            listed = tuple(
                np.ascontiguousarray(own, np.int32).view(np.uint32) for own in (a, b, *places)
            )
            wanted = float(least), float(enough)
            room = self._profiles, self._kept
            _weigh(values, listed, r, self.cells, wanted, room, found)
        return found


@entry
def _weigh(
    values: np.ndarray,
    listed: tuple[np.ndarray, ...],
    r: np.ndarray,
    cells: int,
    wanted: tuple[float, float],
    room: tuple[_Profiles, _Kept],
    found: np.ndarray,
) -> None:
    (firsts, seconds, columns, lags), (profiles, kept) = listed, room
    for pair in range(len(found)):
        place = min(pair, len(lags) - 1)
        own = firsts[pair], seconds[pair], columns[place], lags[place]
        a, b, n = _profiles_of(values, own, cells, profiles, kept)
        found[pair] = _best_scale(profiles, a, b, n, r[pair], wanted) if n > 3 else 0.0


@inlined
def _profiles_of(
    values: np.ndarray, pair: tuple[Any, ...], cells: int, profiles: _Profiles, kept: _Kept
) -> tuple[Any, ...]:
    """The two rows that hold a pair's shared cells, and how many those are."""
    (a, b, column, lag), state = pair, kept.state
    if column != state[2] or lag != state[3] or state[1] + 2 > len(profiles.ready):
        state[0], state[1], state[2], state[3] = state[0] + 1, _SPARE_ROWS, column, lag
    ids, n = (2 * np.int64(a), 2 * np.int64(b) + (lag > 0)), cells - np.int64(lag)
    first, second = kept.rows[ids[0]], kept.rows[ids[1]]
    is_current = min(kept.rounds[ids[0]], kept.rounds[ids[1]]) == state[0]
    is_whole = min(kept.counts[ids[0]], kept.counts[ids[1]]) == n
    if not (is_current and is_whole and first and second):
        x, y = values[a, column:][:n], values[b, column + lag :][:n]
        n = _count_shared(kept, ids, x, y)
        if n > 3:
            first = np.uint32(_row_of(profiles, kept, ids[0], x, y, n, np.int64(0)))
            second = np.uint32(_row_of(profiles, kept, ids[1], y, x, n, np.int64(1)))
    return first, second, n


@inlined
def _count_shared(kept: _Kept, ids: tuple[int, int], x: np.ndarray, y: np.ndarray) -> int:
    """The cells that two series share. Notes each one's own, the first time in a round."""
    for side in range(2):
        own = ids[side]
        if kept.rounds[own] != kept.state[0]:
            kept.rounds[own], kept.rows[own] = kept.state[0], 0
            kept.counts[own] = _in_both(y, y) if side else _in_both(x, x)
    return len(x) if min(kept.counts[ids[0]], kept.counts[ids[1]]) == len(x) else _in_both(x, y)


@inlined
def _row_of(
    profiles: _Profiles, kept: _Kept, own: int, x: np.ndarray, y: np.ndarray, n: int, spare: int
) -> int:
    """The row with the n cells of x that y has too. It is kept if those are all that x has."""
    row = spare
    if kept.counts[own] == n:
        if kept.rows[own]:
            return kept.rows[own]
        row = kept.rows[own] = kept.state[1]
        kept.state[1] += 1
    profiles.moves[row] = signals.load_levels(x, y, profiles.shared, profiles.sums[row, :n])
    profiles.ready[row] = 0
    return row


@inlined
def _best_scale(
    profiles: _Profiles, a: int, b: int, n: int, r: float, wanted: tuple[float, float]
) -> float:
    """The evidence that two rows of n cells are linked with the sign of r."""
    (least, enough), width = wanted, profiles.signals.shape[1]
    most_cells, stop = min(profiles.moves[a], profiles.moves[b]) + 1.0, 0
    best = _squared_score(1.0, most_cells, enough) if abs(r) == 1 else 0.0  # no drift makes a copy
    scales, ready = scale_count(n), min(profiles.ready[a], profiles.ready[b])
    is_lopsided = False
    # The levels of drifting series seldom suffice, so their changes go first once they are known.
    drift = min(ready, scales - 1) > 1 and profiles.memory[a, 0] * profiles.memory[b, 0] > 0.5
    swapped = 2 * drift
    for turn in range(scales):
        scale = turn ^ (turn < swapped)
        is_last = scale == scales - 1
        if best >= enough or (is_last and not is_lopsided):
            break
        size = (n >> (scale - 1)) - 1 if scale and not is_last else n
        start, stop = stop if turn >= swapped else scale * padded(n), stop + padded(size)
        if scale >= ready:
            for row in (a, b):
                if profiles.ready[row] == scale:
                    _describe(profiles, row, scale, n, start, size)
        places = a * width + start, b * width + start
        product, squares = signals.products(profiles.signals, places[0], places[1], size)
        agreement = min(product * math.copysign(1.0, r), 1.0)
        # For normal cells, the squares of the products come to (1 + 2 r²) / size. Clipped
        # cells have no tails, and need less allowance.
        unevenness = size * squares - (1 if is_last else 3) * agreement**2
        is_lopsided |= scale == 0 and unevenness > 1.5
        memory = max(0.0, profiles.memory[a, scale] * profiles.memory[b, scale])
        cells, explained = size * (1 - memory) / (1 + memory), agreement * abs(agreement)
        # Most scales fail even by this bound on the score, which spares the spectra.
        if max(cells - 2.5, 0.0) * explained <= max(least, best) * math.sqrt(1 - explained):
            continue
        cells = min(cells, _cells_by_spectra(profiles, a, b, scale, start, size))
        cells /= max(1.0, unevenness)
        best = max(best, _squared_score(agreement, min(cells, most_cells), enough))
    return min(best, enough) if best >= least else 0.0


@inlined
def _cells_by_spectra(
    profiles: _Profiles, a: int, b: int, scale: int, start: int, size: int
) -> float:
    """Bartlett's effective number of cells. Unlike lag 1, it sees a long memory behind noise."""
    spectra = profiles.spectra
    if min(spectra[a, scale, 0], spectra[b, scale, 0]) == _UNKNOWN:
        for row in (a, b):
            if spectra[row, scale, 0] == _UNKNOWN:
                signal = profiles.signals[row, start : start + size]
                signals.haar_spectrum(signal, profiles.octave_sums, spectra[row, scale])
    _, scales, octaves = spectra.shape
    places = (a * scales + scale) * octaves, (b * scales + scale) * octaves
    return 1 / signals.products(spectra, places[0], places[1], octaves)[0]


@inlined
def _squared_score(r: float, cells: float, enough: float) -> float:
    """Wallace's normal approximation to Student's t. A few cells can agree perfectly by chance."""
    if not cells > 3:
        return 0.0
    explained = min(r * r, 1 - 1 / cells**2)
    if (cells - 2.5) * explained * (1 + explained / 2) >= enough:  # and no logarithm is needed
        return enough
    return (cells - 2.5) * -math.log(1 - explained)


@inlined
def _describe(profiles: _Profiles, row: int, scale: int, n: int, start: int, size: int) -> None:
    """Work out a row's next scale. Its blocks lie after those of the scale before."""
    values, signal = profiles.sums[row], profiles.signals[row, start:]
    if scale and size == n:
        signals.clipped_levels(profiles.signals[row], n, signal)
    elif scale:
        before = first = 0
        for earlier in range(scale - 1):
            before, first = first, first + (n >> earlier)
        signals.add_in_twos(values[before:first], values[first:])
        signals.faded_changes(values[first:], size, signal)
    profiles.memory[row, scale] = signals.standardise(signal if scale else values, size, signal)
    profiles.spectra[row, scale, 0], profiles.ready[row] = _UNKNOWN, scale + 1


@helper
def _in_both(x: np.ndarray, y: np.ndarray) -> int:
    count = 0
    for cell in range(len(x)):
        count += (x[cell] == x[cell]) & (y[cell] == y[cell])
    return count
