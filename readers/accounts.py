"""Keeps the account of one source: what was rejected and where, and whether it is mostly bad."""

from collections import defaultdict

import numpy as np

from streamcube.cube.batch import Tally
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.wording import listing
from streamcube.readers.rows import Rows
from streamcube.readers.source import Source
from streamcube.readers.times.clocks import ColumnClock
from streamcube.readers.times.local_times import Fault
from streamcube.readers.times.ticks import TickClock

_COLUMNS_LISTED = 4


class Account:
    def __init__(self, source: Source, clock: ColumnClock | TickClock, tally: Tally) -> None:
        self._source = source
        self._clock = clock
        self._tally = tally
        self._rows = 0
        self._unreadable = 0

    def count(self, rows: Rows) -> None:
        if not rows.settled:
            self._rows += len(rows.piece)
            self._unreadable += int(np.count_nonzero(rows.times.faults == Fault.UNREADABLE))

    def sift(
        self, rows: Rows, row_of: np.ndarray, keep: np.ndarray, faults: dict[str, np.ndarray]
    ) -> np.ndarray:
        """Narrows `keep` to the readings or events that have a time and none of `faults`."""
        if rows.times.faults.any():
            own = rows.times.faults[row_of]
            if not rows.settled:
                keep &= own != Fault.REPEATED
            faults = {fault.reason: own == fault for fault in Fault if fault != Fault.NONE} | faults
        for reason, bad in faults.items():
            if bad.any():
                self._reject(reason, rows, row_of[keep & bad])
                keep &= ~bad
        return keep

    def _reject(self, reason: str, rows: Rows, bad: np.ndarray) -> None:
        """`bad` has the row of each reading or event that is rejected."""
        self._tally.reject(reason, len(bad))
        source = self._source
        if not len(bad) or not source.is_file or not self._tally.wants_example(reason):
            return
        for row in np.unique(bad)[: Tally.EXAMPLES_PER_REASON].tolist():
            example = f"{source.place(rows.piece, row)}: {reason}"
            if reason == Fault.UNREADABLE.reason and isinstance(self._clock, ColumnClock):
                example = self._clock.complaint(rows.piece, row)
            self._tally.example(reason, example)

    def close(self, readings_per_row: int) -> None:
        """After the last row. A damaged line counts for the readings that it should have had."""
        left_out, tally = self._source.left_out, self._tally
        damaged = left_out.lines.total()
        if 2 * (damaged + self._unreadable) > self._rows + damaged:
            raise self._mostly_bad(damaged)
        for reason, lines in left_out.lines.items():
            tally.reject(reason, lines * max(1, readings_per_row))
        for reason, example in left_out.examples:
            tally.example(reason, example)
        for note in left_out.notes:
            tally.note_on_file(note)
        self._note_units()

    def _mostly_bad(self, damaged: int) -> StreamCubeError:
        share = f"{damaged + self._unreadable:,} of its {self._rows + damaged:,} rows are unusable"
        if self._unreadable > damaged and isinstance(self._clock, ColumnClock):
            return StreamCubeError(f"{self._clock.first_error} {share}.")
        return StreamCubeError(
            f"In {self._source.left_out.examples[0][1]}. {share}. Give every row the same "
            "columns and quote cells that hold the separator, or if the layout was mistaken, "
            "give separator=, or skip= for the number of lines above the header."
        )

    def _note_units(self) -> None:
        source = self._source
        by_unit = defaultdict(list)
        for column, unit in source.left_out.units.items():
            name = source.names[column]
            by_unit[unit].append(repr(name))
            if (earlier := self._tally.units.setdefault(name, unit)) != unit:
                raise StreamCubeError(
                    f"Column {name!r} is in {unit or 'plain numbers'} in {source.name}, but in "
                    f"{earlier or 'plain numbers'} in an earlier file. "
                    "Export the values unformatted."
                )
        for unit, names in by_unit.items():
            shown = listing(names, _COLUMNS_LISTED)
            how = f"in {unit}" if unit else "with K, Mil and the like multiplied out"
            self._tally.note(f"The values of {shown} had units, and are stored {how}.")
