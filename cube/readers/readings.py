"""Turns whatever was passed to `ingest` into batches of readings."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.readers.accounts import Account
from streamcube.cube.readers.batch import Batch, Tally
from streamcube.cube.readers.cells import flags
from streamcube.cube.readers.groups import Groups
from streamcube.cube.readers.inputs import sources_of
from streamcube.cube.readers.labels import Labelled, Labeller, Labels
from streamcube.cube.readers.layout import Layout, header_labels, lay_out
from streamcube.cube.readers.names import respelled
from streamcube.cube.readers.options import Options
from streamcube.cube.readers.rows import Rows, timed_rows
from streamcube.cube.readers.source import Source
from streamcube.cube.readers.times.clocks import ColumnClock, TickClock
from streamcube.cube.readers.times.columns import find_time
from streamcube.cube.readers.values import Values
from streamcube.cube.schema import Schema


def read_readings(
    data: Any,
    schema: Schema,
    tally: Tally,
    options: Mapping[str, Any],
    on_progress: Callable[[float], None] | None = None,
) -> Iterator[Batch]:
    """The readings in `data`, a piece at a time. What is left out goes into `tally`.

    An error may come after any number of batches, so keep none until all have been read.
    """
    checked = Options.checked(options)
    columns = tuple(respelled(checked.columns, [*schema.labels, "measure"]))
    return _Reading(schema, replace(checked, columns=columns), tally).batches(data, on_progress)


class _Reading:
    def __init__(self, schema: Schema, options: Options, tally: Tally) -> None:
        self._schema = schema
        self._options = options
        self._tally = tally
        self._labels = Labels(options.labels, schema, tally)
        self._values = Values(options.missing)
        self._measures_in_rows: set[str] = set()
        self._tick_clocks: dict[object, TickClock] = {}

    def batches(self, data: Any, on_progress: Callable[[float], None] | None) -> Iterator[Batch]:
        report = on_progress or (lambda share: None)
        done = 0.0
        for source, weight in sources_of(data, self._options, self._schema.labels, self._tally):
            for batches, share in self._read(source):
                yield from batches
                if share is not None:
                    report(min(1.0, done + weight * share))
            done += weight
        self._finish()
        report(1.0)

    def _read(self, source: Source) -> Iterator[tuple[Iterator[Batch], float | None]]:
        """Each piece's batches, and the share of the source that it completes."""
        schema, options = self._schema, self._options
        if not source.names:
            return
        source = self._labels.matched(source, options)
        in_header = header_labels(source, options, schema.labels)
        labeller = self._labels.of(source, in_header)
        clock = self._clock(source, labeller)
        keys = dict(labeller.columns)
        measure = options.measure or labeller.constants.get("measure")
        taken = [*clock.columns, *keys.values()]
        layout = lay_out(source, options, in_header, taken, measure, self._tally)
        if layout.measure_column is not None:
            keys["measure"] = layout.measure_column
        account = Account(source, clock, self._tally)
        cutter = _Cutter(layout, labeller, account)
        unread = np.setdiff1d(np.arange(len(source.names)), layout.columns).tolist()
        for rows in timed_rows(source.keeping_as_typed(unread), clock, keys, schema.attributes):
            if not len(layout.columns):
                raise StreamCubeError(
                    f"There are no readings in {source.name}: it has only a time and labels. "
                    "Add a column per measure."
                )
            account.count(rows)
            yield (
                self._cut(source, layout, cutter, rows),
                None if rows.settled else rows.piece.share,
            )
        account.close(self._values.per_row())

    def _cut(
        self, source: Source, layout: Layout, cutter: "_Cutter", rows: Rows
    ) -> Iterator[Batch]:
        # Rows that come again, once their time is settled, have been counted.
        counted = np.full(len(rows.piece), not rows.settled)
        if layout.measure_column is None:
            return cutter.by_column(rows, self._values.read(source, rows.piece, layout, counted))
        named = rows.groups.texts["measure"]
        self._measures_in_rows.update(named.drop_null().unique().to_pylist())
        # measures= may have chosen the column of values instead.
        self._measures_in_rows.update(
            source.names[column] for column in layout.columns[:1].tolist()
        )
        wanted = set(self._options.measures) - {source.names[layout.columns[0]], "value"}
        if wanted:
            counted &= flags(pc.is_in(named, pa.array(wanted)))[rows.groups.codes]
        block = self._values.read(source, rows.piece, layout, counted)
        return cutter.by_row(rows, block, lambda name: not wanted or name in wanted)

    def _clock(self, source: Source, labeller: Labeller) -> ColumnClock | TickClock:
        schema, options = self._schema, self._options
        if options.start is None:
            columns = find_time(source, options.time, labeller.columns.values())
            return ColumnClock(source, columns, schema.zone, options, self._tally)
        # A file with the labels and columns of an earlier one goes on where that left off.
        alike = frozenset(labeller.constants.items()), frozenset(source.names)
        return self._tick_clocks.setdefault(alike, TickClock(schema.ticks, schema.zone, options))

    def _finish(self) -> None:
        if self._measures_in_rows and self._options.measures != ("value",):
            for name in set(self._options.measures) - self._measures_in_rows:
                raise unknown("measure", name, sorted(self._measures_in_rows))
        self._values.finish(self._tally)


class _Cutter:
    """Cuts a block of values into a batch per measure, and counts what it must reject."""

    def __init__(self, layout: Layout, labeller: Labeller, account: Account) -> None:
        self._layout = layout
        self._labeller = labeller
        self._account = account
        self._labelled: dict[str | None, Labelled] = {}
        self._groups: Groups | None = None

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
        codes = measures.indices.to_numpy()
        codes = codes.astype(np.min_scalar_type(len(measures.dictionary)))[rows.groups.codes]
        own_rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        for measure, own in zip(measures.dictionary.to_pylist(), own_rows, strict=True):
            if wanted(measure):
                yield from self._cut(measure, labelled, rows, own, block[own])

    def _label(self, groups: Groups, key: str | None, positions: np.ndarray) -> Labelled:
        """The labels of each group of rows crossed with each column. Kept while they hold."""
        if groups is not self._groups and groups.texts:
            self._labelled.clear()
        self._groups = groups
        if key not in self._labelled:
            found: dict[str, pa.Array] = dict(groups.texts)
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
