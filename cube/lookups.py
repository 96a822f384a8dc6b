"""What `set_attributes` was told, kept so that series which come later get it too."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.series import SeriesTable
from streamcube.cube.tags import packed_columns


class LookUpEntry(NamedTuple):
    labels: str
    """The names of the key's labels, as JSON."""
    key: str
    """Their values, packed like tags."""
    attribute: str
    value: str


@dataclass(frozen=True, eq=False)
class LookUp:
    cells: tuple[LookUpEntry, ...] = ()
    """Where two apply to one series, the later wins."""

    def followed_by(self, later: "LookUp") -> "LookUp":
        replaced = {cell[:3] for cell in later.cells}
        return LookUp((*(cell for cell in self.cells if cell[:3] not in replaced), *later.cells))

    def of(self, series: SeriesTable, ids: np.ndarray) -> Iterator[tuple[str, pa.Array]]:
        """Each attribute, and its value for each of these series; null where it gives none."""
        found: dict[str, np.ndarray] = {}
        for labels, attributes in self._index.items():
            keys = keys_in(series, ids, json.loads(labels))
            for name, (known, places) in attributes.items():
                own = places[pc.index_in(keys, known).fill_null(-1).to_numpy()]
                found[name] = np.maximum(found.get(name, -1), own)
        for name, places in found.items():
            yield name, self._values.take(pa.array(places, mask=places < 0))

    @cached_property
    def _values(self) -> pa.Array:
        return pa.array([cell.value for cell in self.cells], pa.string())

    @cached_property
    def _index(self) -> dict[str, dict[str, tuple[pa.Array, np.ndarray]]]:
        """By key's labels and attribute: the keys, and their cells' places, with -1 after them."""
        places: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for place, cell in enumerate(self.cells):
            places[cell.labels][cell.attribute].append(place)
        return {
            labels: {
                name: (pa.array([self.cells[place].key for place in own]), np.array([*own, -1]))
                for name, own in attributes.items()
            }
            for labels, attributes in places.items()
        }


def keys_in(series: SeriesTable, ids: np.ndarray, labels: list[str]) -> pa.Array:
    return packed_columns(pa.table({name: series.column(name, ids) for name in labels}))
