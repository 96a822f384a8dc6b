"""`agg="switches"`: how often a value changed, such as a pump's state."""

import numpy as np

from streamcube.cube.views.aggregates import Accumulator, Fields, State, aggregate
from streamcube.cube.views.cells import CellContext


class Levels(Accumulator):
    fields = ("first", "last", "changes")

    def absorb(self, time: np.ndarray, value: np.ndarray) -> Fields:
        return value, value, 0

    def merge(self, earlier: State, later: State) -> Fields:
        changes = earlier.changes + (earlier.last != later.first) + later.changes
        return earlier.first, later.last, changes


@aggregate("switches", Levels(), across="sum", needs_previous=True, keeps_unit=False)
def switches(state: State, cell: CellContext) -> np.ndarray:
    """How many readings differ from the one before them in their series."""
    is_first_a_change = cell.previous.exists & (cell.previous.value != state.first)
    return np.asarray(state.changes + is_first_a_change)
