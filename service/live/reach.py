"""How far a series' stored readings go, for a writer that was last heard before a restart."""

import numpy as np
import pyarrow.compute as pc

from streamcube.cube.series import keys_of
from streamcube.cube.store.chunks import read_chunk
from streamcube.cube.store.files import DataFile
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.timeline.spans import FOREVER
from streamcube.service.live.newcomers import label_table

Target = tuple[str, ...]
"""A measure, and then the levels of a series."""


def reach_of(since: dict[Target, int], snapshot: Snapshot) -> dict[Target, int]:
    """The time of each target's last reading, or `since` if that is later.

    Targets that the cube does not hold are left out.
    """
    levels = label_table([target[1:] for target in since], snapshot.schema.levels)
    ids = pc.index_in(keys_of(levels), snapshot.series.keys).to_pylist()
    by_measure: dict[str, dict[int, Target]] = {}
    for target, series in zip(since, ids, strict=True):
        if series is not None and target[0] in snapshot.measures:
            by_measure.setdefault(target[0], {})[series] = target
    reach: dict[Target, int] = {}
    for measure, targets in by_measure.items():
        held = np.intersect1d(list(targets), snapshot.measures[measure].series).tolist()
        last = np.full(len(snapshot.series), FOREVER)
        last[held] = [since[targets[series]] for series in held]
        _advance(last, snapshot.files_of("readings", measure), snapshot)
        reach |= {targets[series]: int(last[series]) for series in held}
    return reach


def _advance(last: np.ndarray, files: list[DataFile], snapshot: Snapshot) -> None:
    for file in reversed(files):
        if not (wanted := last < file.span.stop).any():
            return
        readings = read_chunk(snapshot.folder, file, wanted=wanted)
        np.maximum.at(last, readings.series, readings.time)
