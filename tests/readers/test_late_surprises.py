"""What readers that guess types from the first rows get wrong, after a million clean lines."""

import numpy as np
import pytest

from streamcube.cube.batch import Tally
from streamcube.cube.schema import Schema
from streamcube.readers.readings import read_readings

CLEAN = 1_000_000


def last_reading(path):
    tally = Tally()
    batches = list(read_readings(path, Schema.checked(levels=["room"], unit="1min"), tally, {}))
    first, last = batches[0], batches[-1]
    assert sum(len(batch.value) for batch in batches) == CLEAN + 1
    label = last.labels["room"][int(last.series[-1])].as_py()
    first_time, last_time = (str(t) for t in np.array([first.time[0], last.time[-1]], "M8[us]"))
    return (first_time[:10], last_time[:16], label, last.value[-1]), tally


@pytest.mark.parametrize(
    ("clean", "late", "expected"),
    [
        (
            "2024-03-04 00:00,7,1",
            "2024-03-04 02:00+02:00,007,0.123456789012",
            ("2024-03-04", "2024-03-04T00:00", "007", 0.123456789012),
        ),
        ("03/04/2024,a,1", '13/04/2024,é,"2,5"', ("2024-04-03", "2024-04-13T00:00", "é", 2.5)),
    ],
)
def test_the_last_line_is_read_exactly(write, clean, late, expected):
    text = "time,room,v\n" + f"{clean}\n" * CLEAN + late
    assert last_reading(write(text.encode("cp1252")))[0] == expected


def test_late_damage_is_counted_and_placed(write):
    row = "2024-03-04,a,1\n"
    late = '2024-03-04,a,x\n2024-03-04,a\n2024-03-04,"a,1\n2024-13-04,a,1\n'
    _, tally = last_reading(write("time,room,v\n" + row * CLEAN + late + row))
    assert list(tally.reasons.values()) == [1, 1, 1, 1]
    examples = sorted(text for texts in tally.examples.values() for text in texts)
    assert all(f"line {CLEAN + n}" in text for n, text in enumerate(examples, 2))
