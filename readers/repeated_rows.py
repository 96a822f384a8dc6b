"""Finds the skipped columns that tell apart rows of one series, measure and time."""

import numpy as np
import pandas as pd
import pyarrow as pa

from streamcube.readers.cells import as_text, plain
from streamcube.readers.labels import LabelledGroups
from streamcube.readers.rows import TimedRows

_MOST_ROWS = 8192
_MOST_COLUMNS = 32
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_KEY, _VALUE = 0, 1  # Columns of the sample, beside those that have names.


class RepeatedRows:
    """Keeps the rows whose series, measure and time have the least hashes.

    Repeats are thus kept together, however far apart they lie in the input.
    """

    def __init__(self) -> None:
        self._parts: list[tuple[np.ndarray, np.ndarray, dict[str, pa.Array]]] = []
        self._keys = np.empty(0, np.uint64)
        self._hashed: tuple[LabelledGroups, np.ndarray] | None = None

    def watch(
        self,
        rows: TimedRows,
        labelled: LabelledGroups,
        block: np.ndarray,
        columns: dict[str, int],
        salt: int,
    ) -> None:
        """`columns` were skipped. `salt` stands for the measures that columns name."""
        if not columns or not len(labelled.table):
            return
        if self._hashed is None or self._hashed[0] is not labelled:
            named = [rows.groups.texts["measure"]] if "measure" in rows.groups.texts else []
            series = _hashes(labelled.table.columns)[labelled.rows.max(axis=1)]
            self._hashed = labelled, series + _hashes(named) + np.uint64(salt % 2**64)
        keys = (self._hashed[1][rows.groups.codes] ^ rows.times.micros.view(np.uint64)) * _MIXER
        is_full = len(self._keys) == _MOST_ROWS
        own = np.flatnonzero(keys <= self._keys[-1]) if is_full else np.arange(len(keys))
        if len(own) > _MOST_ROWS:
            own = np.sort(own[np.argpartition(keys[own], _MOST_ROWS)[:_MOST_ROWS]])
        own = own[rows.times.faults[own] == 0]
        if is_full and (keys[own] == self._keys[-1]).all():
            return
        self._keys = np.sort(np.concatenate([self._keys, keys[own]]))[:_MOST_ROWS]
        chosen = list(columns.items())[:_MOST_COLUMNS]
        cells = {name: _taken(rows.piece.column(column), own) for name, column in chosen}
        self._parts.append((keys[own], np.nansum(block[own], axis=1), cells))

    def distinguishing(self) -> list[str]:
        """As few columns as keep most of the differing values apart."""
        if not (self._keys[1:] == self._keys[:-1]).any():
            return []
        sample = pd.concat(
            pd.DataFrame({_KEY: keys, _VALUE: values} | {n: _texts(c) for n, c in cells.items()})
            for keys, values, cells in self._parts
        )
        sample = sample[sample.duplicated(_KEY, keep=False)].fillna("")
        free = sorted(sample.columns[2:], key=lambda name: sample[name].nunique())
        free = [name for name in free if _may_be_tag(sample, name)]
        found: list[str] = []

        def lost(*names: str) -> int:
            kept = sample.drop_duplicates([_KEY, _VALUE, *found, *names])
            return int(kept.duplicated([_KEY, *found, *names]).sum())

        while free and lost(best := min(free, key=lost)) < lost():
            found.append(best)
        return found


def _hashes(columns: list[pa.Array]) -> np.ndarray:
    hashes = np.zeros(1, np.uint64)
    for column in columns:
        texts = np.array(column.fill_null(""), dtype=object)
        hashes = hashes * _MIXER + pd.util.hash_array(texts, categorize=False)
    return hashes


def _taken(cells: pa.Array, rows: np.ndarray) -> pa.Array:
    return (cells if pa.types.is_dictionary(cells.type) else plain(cells)).take(rows)


def _texts(cells: pa.Array) -> list[str | None]:
    return [None] * len(cells) if pa.types.is_nested(cells.type) else as_text(cells).to_pylist()


def _may_be_tag(sample: pd.DataFrame, name: str) -> bool:
    """A row's id, a remark or a further reading tells rows apart too, but names no series."""
    sizes, distinct = sample[_KEY].value_counts(), sample[name].drop_duplicates()
    numbers = pd.to_numeric(distinct[distinct != ""], errors="coerce")
    if numbers.notna().all():
        return not (numbers % 1).any() and len(distinct) <= 2 * sizes.max()
    return len(sizes) == 1 or len(distinct) < len(sample)
