import csv
import gzip
import io
import random

import pandas as pd
import pytest

from streamcube.cube.errors import StreamCubeError

pytestmark = pytest.mark.usefixtures("any_pieces")

DAY = "2024-03-01"
HEADER = "time,room,v\n"
ROW = f"{DAY},a,1\n"


@pytest.mark.parametrize("seed", range(25))
def test_tables_in_random_dialects_read_back(read, write, seed):
    rng = random.Random(seed)
    rooms = ["007", "NA", "1.10", "a,b;c|d", 'say "hi"', "two\nlines", "Café 北"]
    rows = [
        (f"{DAY} 00:{minute:02}:00", rng.choice(rooms), rng.choice([None, rng.uniform(-1e9, 1e9)]))
        for minute in range(30)
    ]
    text = io.StringIO()
    csv.writer(
        text,
        delimiter=rng.choice(",;\t|"),
        lineterminator="\n",
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ).writerows([("time", "room", "v"), *rows])
    saved = text.getvalue()[: rng.choice([None, -1])].replace(
        "\n", rng.choice(["\n", "\r\n", "\r"])
    )
    path = write(
        rng.choice([bytes, gzip.compress])(saved.encode(rng.choice(["utf-8", "utf-8-sig"])))
    )
    assert read(path).rows == [("v", room, time, v) for time, room, v in rows if v is not None]


@pytest.mark.parametrize(
    "text",
    [
        f"  time   room \t v\n{DAY}  a    1  \n",
        f'time room v\n"{DAY} 00:00"  a  1\n',
        f"time , room , v\n{DAY} , a , 1\n",
        f"\n\n{HEADER}\n  \n,,\n{ROW}\n",
        f"time,room,v,,\n{DAY},a,1,,\n",
        f",time,room,v\n0,{DAY},a,1\n",
        f'time,room,v,note\n{DAY},a,1,5" pipe\n',
    ],
)
def test_loose_layouts(read, write, text):
    outcome = read(write(text))
    assert (outcome.rows, outcome.rejected) == ([("v", "a", f"{DAY} 00:00:00", 1)], {})


def test_late_rows_are_read_as_exactly_as_early_ones(read, write):
    late = f"{DAY}T02:00+02:00,007,0.1234567890123456789,5\n"
    outcome = read(write("time,room,v,w\n" + f"{DAY} 00:00,7,1,\n" * 200 + late))
    assert outcome.rows[-2:] == [
        ("v", "007", f"{DAY} 00:00:00", 0.1234567890123456789),
        ("w", "007", f"{DAY} 00:00:00", 5),
    ]


def test_gaps_booleans_and_infinities(read, write):
    cells = ["1"] * 60 + ["", "NA", "n/A", " null ", "-999.0", "ERR", "TRUE", "inf", "1e999", "+.5"]
    path = write(HEADER + "".join(f"{DAY},a,{cell}\n" for cell in cells))
    outcome = read(path, missing=[-999, "ERR"])
    assert (outcome.values, outcome.rejected) == ([1] * 61 + [0.5], {"infinite value": 2})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{DAY},a,oops\n", ", column 'v': 'oops' is not a number"),
        (f"{DAY},a,0x10\n", ", column 'v': '0x10' is not a number"),
        ("Total,a,1\n", ", column 'time': cannot read 'Total'"),
        (f"{DAY},a\n", " has 2 cells"),
        (f"{DAY},a,1,5\n", " has 4 cells"),
        (f'{DAY},a,"1\n', " has a quote that is not closed"),
        (f"{DAY},caf\xe9,1\n", " is not UTF-8"),
    ],
)
def test_faults_name_their_line(read, write, line, message):
    before = HEADER + f'{DAY},"two\nlines",1\n\n' + ROW * 100
    with pytest.raises(StreamCubeError, match=f"data.csv, line 105{message}"):
        read(write((before + line + ROW * 3).encode("latin-1")))


def test_a_stray_quote_does_not_swallow_rows(read, write):
    with pytest.raises(StreamCubeError, match="line 2 has a quote"):
        read(write(f'time,v,room\n{DAY},1,"a\n{DAY},2,b\n{DAY},3,"c"\n'))


def test_text_in_one_file_and_numbers_in_another_is_an_error(read, write):
    paths = [write(f"time,room,v,w\n{DAY},a,1,{w}\n", f"{w}.csv") for w in ("off", 2)]
    with pytest.raises(StreamCubeError, match=r"off\.csv, line 2, column 'w'"):
        read(paths)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"time;room;v;n\n{DAY};a;1,5;1\n", "decimal point"),
        (f"time,room,v,n\n{DAY},a,45%,1\n", "no units"),
        (f'time, room, v\n{DAY}, "a", 1\n', "space before"),
        ("Report\n" + HEADER + ROW, "line 2 has 3 cells"),
        (HEADER + "UTC,,°C\n" + ROW, "line 2"),
        (ROW, "header="),
        ("", "is empty"),
        ('{"time": 1}', "JSON"),
        ((HEADER + ROW).encode("utf-16"), "UTF-16"),
        (b"PK\x03\x04....", "Excel"),
        (gzip.compress((HEADER + ROW).encode(), mtime=0)[:-9], "is it complete"),
        (b"PAR1....", "as Parquet"),
    ],
)
def test_what_is_not_understood_is_refused(read, write, content, message):
    with pytest.raises(StreamCubeError, match=message):
        read(write(content))


def test_header_names_the_columns_of_a_file_without_them(read, write):
    for text in (ROW, HEADER + ROW):
        assert read(write(text), header=["time", "room", "v"]).values == [1]
    with pytest.raises(StreamCubeError, match="3 cells but the header has 2"):
        read(write(ROW), header=["time", "room"])


def test_a_blank_line_in_a_single_column_takes_a_tick(read, write):
    outcome = read(write("1\n\n3\n"), header=["v"], start=DAY, labels={"room": "a"})
    assert outcome.times == [f"{DAY} 00:00:00", f"{DAY} 00:02:00"]


@pytest.mark.parametrize("index_name", ["when", None])
def test_several_header_rows_as_pandas_writes_them(read, write, index_name):
    columns = pd.MultiIndex.from_product([["a", "b"], ["v", "w"]], names=["where", "what"])
    frame = pd.DataFrame([[1, 2, 3, None]], pd.DatetimeIndex([DAY], name=index_name), columns)
    outcome = read(write(frame.to_csv()), columns=["room", "measure"])
    assert [(m, room, v) for m, room, _, v in outcome.rows] == [
        ("v", "a", 1),
        ("v", "b", 3),
        ("w", "a", 2),
    ]


def test_with_start_a_file_of_the_same_series_follows_on(read, write, tmp_path):
    for name in ("1/a.csv", "1/b.csv", "2/a.csv"):
        write("v\n1\n", name)
    outcome = read(tmp_path / "*/{room}.csv", start=DAY)
    assert outcome.series == ["a", "b", "a"]
    assert outcome.times == [f"{DAY} 00:00:00", f"{DAY} 00:00:00", f"{DAY} 00:01:00"]
