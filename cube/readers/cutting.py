"""Puts a piece's values, times and labels together, as a batch for each measure."""

from collections.abc import Callable, Iterator

import numpy as np

from streamcube.cube.readers.accounts import Account
from streamcube.cube.readers.batch import Batch
from streamcube.cube.readers.cells import rows_by_code
from streamcube.cube.readers.groups import Columns, Groups
from streamcube.cube.readers.labels import Labelled, Labeller
from streamcube.cube.readers.layout import Layout
from streamcube.cube.readers.rows import Rows


class Cutter:
    """Cuts a block of values into a batch per measure, and counts what it must reject."""

    def __init__(self, layout: Layout, labeller: Labeller, account: Account) -> None:
        self._layout = layout
        self._labeller = labeller
        self._account = account
        self._labelled: dict[str | None, Labelled] = {}
        self._texts: Columns = {}

    def by_column(self, rows: Rows, block: np.ndarray) -> Iterator[Batch]:
        for measure, positions in self._layout.measures.items():
            wide = bool(self._layout.header)
            labelled = self._label(rows.groups, measure if wide else None, positions)
            if positions[-1] - positions[0] + 1 == len(positions):
                values = block[:, positions[0] : positions[-1] + 1]
            else:
                values = block[:, positions]
            yield from self._cut(measure, labelled, rows, slice(None), values)

    def by_row(
        self, rows: Rows, block: np.ndarray, wanted: Callable[[str], bool]
    ) -> Iterator[Batch]:
        labelled = self._label(rows.groups, None, np.arange(block.shape[1]))
        measures = rows.groups.texts["measure"].fill_null("").dictionary_encode()
        codes = measures.indices.to_numpy().take(rows.groups.codes)
        own_rows = rows_by_code(codes, len(measures.dictionary))
        for measure, own in zip(measures.dictionary.to_pylist(), own_rows, strict=True):
            if len(own) and wanted(measure):
                yield from self._cut(measure, labelled, rows, own, block[own])

    def _label(self, groups: Groups, key: str | None, positions: np.ndarray) -> Labelled:
        """The labels of each group of rows crossed with each column. Kept while they hold."""
        if groups.texts is not self._texts and groups.texts:
            self._labelled.clear()
        self._texts = groups.texts
        if key not in self._labelled:
            found = dict(groups.texts)
            count = groups.count * len(positions)
            if self._layout.header:
                group, column = np.divmod(np.arange(count), len(positions))
                found = {name: texts.take(group) for name, texts in found.items()}
                for name, texts in self._layout.header.items():
                    found[name] = texts.take(positions[column])
            self._labelled[key] = self._labeller.label(found, count)
        return self._labelled[key]

    def _cut(
        self,
        measure: str,
        labelled: Labelled,
        rows: Rows,
        own: slice | np.ndarray,
        values: np.ndarray,
    ) -> Iterator[Batch]:
        """`values` has a row for each of the `own` rows. They are flattened row by row."""
        width = values.shape[1]

        def per_reading(per_row: np.ndarray) -> np.ndarray:
            return per_row[own] if width == 1 else np.repeat(per_row[own], width)

        value, times = values.ravel(), rows.times
        groups = rows.groups.codes[own]
        series = labelled.rows.reshape(-1, width).take(groups, axis=0).ravel()
        time = per_reading(times.micros)
        nanos = None if times.nanos is None else per_reading(times.nanos)
        keep = np.isfinite(value)
        if not keep.all() or times.faults.any() or labelled.lacking or not measure:
            faults = {}
            for level, lacking in labelled.lacking.items():
                faults[f"no {level} label"] = lacking.reshape(-1, width)[groups].ravel()
            faults |= {"no measure name": np.array(not measure), "infinite value": np.isinf(value)}
            row_of = per_reading(np.arange(len(rows.piece)))
            keep = self._account.sift(rows, row_of, ~np.isnan(value), faults)
            series, time, value = series[keep], time[keep], value[keep]
            nanos = None if nanos is None else nanos[keep]
        if len(value):
            yield Batch(measure, labelled.table, series, time, value, nanos)
