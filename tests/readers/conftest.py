from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from streamcube.cube.batch import Tally
from streamcube.cube.schema import Schema
from streamcube.cube.tags import TAGS, unpacked
from streamcube.readers import source
from streamcube.readers.readings import read_readings


@dataclass
class Outcome:
    rows: list
    """(measure, "labels/joined{tags}", UTC time as ISO text, value), in the order read."""
    batches: list
    rejected: dict
    notes: list
    examples: list
    distinguishing: list

    @property
    def series(self):
        return [row[1] for row in self.rows]

    @property
    def times(self):
        return [row[2] for row in self.rows]

    @property
    def values(self):
        return [row[3] for row in self.rows]

    @property
    def measures(self):
        return sorted({row[0] for row in self.rows})


def _name(labels):
    tags = ",".join(map("=".join, unpacked(labels.pop(TAGS, "")).items()))
    return "/".join(map(str, labels.values())) + f"{{{tags}}}" * bool(tags)


def _read(data, levels=("room",), attributes=(), unit="1min", zone="UTC", **options):
    schema = Schema.checked(levels=levels, attributes=attributes, unit=unit, timezone=zone)
    tally = Tally()
    batches = list(read_readings(data, schema, tally, options))
    rows = []
    for batch in batches:
        assert (batch.series.dtype, batch.time.dtype) == (np.int32, np.int64)
        assert batch.value.dtype == np.float64 and np.isfinite(batch.value).all()
        assert all(batch.labels[level].null_count == 0 for level in schema.levels)
        assert batch.series.min() >= 0
        names = [_name(row) for row in batch.labels.to_pylist()]
        for series, time, value in zip(batch.series, batch.time, batch.value, strict=True):
            shown = pd.Timestamp(np.datetime64(int(time), "us")).isoformat(" ")
            rows.append((batch.measure, names[series], shown, float(value)))
    examples = [text for texts in tally.examples.values() for text in texts]
    return Outcome(rows, batches, dict(tally.reasons), tally.notes, examples, tally.distinguishing)


@pytest.fixture(scope="session")
def read():
    return _read


@pytest.fixture
def write(tmp_path):
    def write(text, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.fixture(params=[7, 1_000_000], ids=["tiny pieces", "one piece"])
def any_pieces(request, monkeypatch):
    """Where pieces end must change nothing."""
    monkeypatch.setattr(source, "PIECE_CELLS", request.param)
