import random

import numpy as np
import pyarrow as pa
import pytest

from streamcube.cube.errors import StreamCubeError
from streamcube.readers.text.number_formats import number_format, numbers_in, shapes_of

pytestmark = pytest.mark.usefixtures("any_pieces")


def column(cells, separator=";"):
    rows = [("time", "room", "v"), *(("2024-03-01", "1.234", f'"{cell}"') for cell in cells)]
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("separator", "cells", "values"),
    [
        (";", ["1,5", "1,234", "-2e3", "1,5E-1"], [1.5, 1.234, -2000, 0.15]),
        (";", ["1.234,5", "1.400", "1.234.567"], [1234.5, 1400, 1234567]),
        (";", ["26,256", "25,987"], [26.256, 25.987]),
        (";", ["0.125", "1.234"], [0.125, 1.234]),
        (",", ["1.234", "987"], [1.234, 987]),
        (",", ["1,234.5", "1,400", "12,34,567"], [1234.5, 1400, 1234567]),
        ("\t", ["2.5", "1,400"], [2.5, 1400]),
        (",", ["1 234,5", "1\xa0400", "1'234.5"], [1234.5, 1400, 1234.5]),
        (",", ["(1.5)", "2-", "\u22123", "\uff14.\uff15", "+5"], [-1.5, -2, -3, 4.5, 5]),
        (",", ["45%", "3.5 %", "0"], [45, 3.5, 0]),
        (",", ["$1,234.50", "-$2.00", "($3.00)"], [1234.5, -2, -3]),
        (",", ["21.5 °C", "-3 °C"], [21.5, -3]),
        (",", ["350 ms", "20 ms"], [350, 20]),
        (",", ["250 ms", "1.5 s", "2 mins"], [0.25, 1.5, 120]),
        (",", ["512 MiB", "1.5 GiB", "0 B"], [2**29, 1.5 * 2**30, 0]),
        (",", ["950", "1.25 K", "2 Mil"], [950, 1250, 2e6]),
        (",", ["1.5 furlongs", "2 furlongs"], [1.5, 2]),
        (",", ["293 K", "294 K"], [293, 294]),
    ],
)
def test_spellings(read, write, separator, cells, values):
    outcome = read(write(column(cells, separator)))
    assert (outcome.values, outcome.rejected) == (values, {})
    assert set(outcome.series) == {"1.234"}


@pytest.mark.parametrize(
    ("separator", "cells", "with_point", "with_comma"),
    [
        (";", ["1.234", "2,5"], 1.234, 1234),
        (";", ["1.234"] * 700 + ["2,5"], 1.234, 1234),
        (",", ["1.234"] * 700 + ["2,5"], 1.234, 1234),
        (";", ["1.234", "987"], 1.234, 1234),
        (";", ["1,234", "987"], 1234, 1.234),
        (";", ["1,234", "2.5"], 1234, 1.234),
        (",", ["1,234", "5"], 1234, 1.234),
    ],
)
def test_a_mark_that_may_be_either_needs_the_option(
    read, write, separator, cells, with_point, with_comma
):
    path = write(column(cells, separator))
    with pytest.raises(StreamCubeError, match=r"column 'v'.*decimal="):
        read(path)
    assert read(path, decimal=".").values[0] == with_point
    assert read(path, decimal=",").values[0] == with_comma


def test_another_columns_decimal_commas_cast_doubt_too(read, write):
    with pytest.raises(StreamCubeError, match="decimal="):
        read(write("time;room;v;w\n2024-03-01;a;1.234;2,5\n"))


def test_sentinels_are_met_before_units_are_converted(read, write):
    path = write(column(["-999 ms", "-99,9 ms", "2 s", "500 ms"]))
    assert read(path, missing=[-999, -99.9]).values == [2, 0.5]


def test_a_foreign_unit_is_rejected(read, write):
    outcome = read(write(column(["20 °C", "70 °F", "21 °C"])))
    assert (outcome.values, outcome.rejected) == ([20, 21], {"not a number": 1})


def test_units_must_not_change_from_file_to_file(read, write):
    paths = [write(column([f"5 {unit}"]), f"{unit}.csv") for unit in ("ms", "s")]
    with pytest.raises(StreamCubeError, match="earlier file"):
        read(paths)


def test_names_and_addresses_are_no_numbers(read, write):
    text = "time,room,v,wing,door,host\n2024-03-01,a,1.234,4 West,3A,192.168.100.200\n"
    assert read(write(text)).values == [1.234]


def test_a_random_text_is_read_as_its_digits_or_not_at_all():
    rng = random.Random(0)
    texts = ["".join(rng.choices("0112399.,, '-", k=rng.randrange(9))) for _ in range(4000)]
    codes, shapes = shapes_of(pa.array(["x", *texts])[1:])
    spelled = 0
    for text, code in zip(texts, codes, strict=True):
        spelling = number_format(text)
        assert spelling == number_format(shapes[code])
        if spelling:
            mark = spelling.mark or "."
            whole, _, fraction = text.partition(mark)
            digits = ["".join(filter(str.isdigit, part)) for part in (whole, fraction)]
            expected = float(f"{'-' * ('-' in text)}0{digits[0]}.{digits[1]}")
            np.testing.assert_array_equal(numbers_in(pa.array([text]), spelling, mark), expected)
            spelled += 1
    assert spelled > 500
