"""Turns tagged series into batches, with the names and labels that live input gives them."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from streamcube.cube.batch import Batch, Tally, field_measure
from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.kinds import kind_by_suffix
from streamcube.readers.cells import rows_by_code
from streamcube.readers.labels import Labeller
from streamcube.readers.options import Options
from streamcube.readers.source import rows_per_piece
from streamcube.readers.tagged.sources import TaggedSource

_INFINITE = "infinite value"


def tagged_batches(
    source: TaggedSource, labeller: Labeller, options: Options, tally: Tally, known: set[str]
) -> Iterator[tuple[list[Batch], float]]:
    """Each piece's batches, and the share read. `known` gets what measures= may choose from."""
    metric_of, metrics = pd.factorize(pd.Series([each[:2] for each in source.series]))
    given = _given_name(source, labeller, options, len(metrics))
    measures = [
        given or (field_measure(labeller.schema, measurement, name) if measurement else name)
        for measurement, name in metrics
    ]
    names = [{measure, name} for measure, (_, name) in zip(measures, metrics, strict=True)]
    known.update(*names)
    is_wanted = np.array([not options.measures or bool(own & {*options.measures}) for own in names])
    labels = labeller.label_tagged(
        [dict(each.tags) for each in source.series], [measures[each] for each in metric_of]
    )
    for level in labeller.schema.levels:
        if labels[level].unique().to_pylist() == [""]:
            error = unknown("label", level, [source.names[c] for c in sorted(source.index)[1:]])
            tally.note_on_file(f"The level {level!r} is empty throughout {source.name}. {error}")
    for rows, share in source.readings(rows_per_piece(3)):
        value, batches = rows["value"], []
        keep = is_wanted[metric_of[rows["series"]]] & ~np.isin(value, options.missing.numbers)
        infinite = rows["row"][keep & np.isinf(value)]
        tally.reject(_INFINITE, len(infinite))
        for row in infinite[: Tally.EXAMPLES_PER_REASON]:
            tally.example(_INFINITE, f"{source.name}, row {row}: {_INFINITE}")
        rows = rows[keep & np.isfinite(value)]
        micros, nanos = np.divmod(rows["time"], 1000)
        series, value, has_nanos = rows["series"], rows["value"], nanos.any()
        parts = rows_by_code(metric_of[series], len(metrics))
        for (measurement, name), measure, own in zip(metrics, measures, parts, strict=True):
            if len(own):
                batch = Batch(
                    measure,
                    labels,
                    series[own],
                    micros[own],
                    value[own],
                    nanos[own].astype(np.int16) if has_nanos else None,
                    from_sender=True,
                    origin=(measurement, name) if measurement and not given else None,
                    declared=kind_by_suffix(name) if source.of_prometheus else None,
                )
                batches.append(batch)
        yield batches, share


def _given_name(
    source: TaggedSource, labeller: Labeller, options: Options, metrics: int
) -> str | None:
    """The name that measure= or a path gives to the file's only measure."""
    if options.columns or options.start is not None:
        raise StreamCubeError(
            f"The series of {source.name} have labels and times, so leave out columns= and start=."
        )
    given = options.measure or labeller.constants.get("measure")
    if given and metrics > 1:
        raise StreamCubeError(
            f"The name {given!r} is for one measure, but {source.name} has {metrics}, which it "
            "names itself. Leave out measure=."
        )
    return given
