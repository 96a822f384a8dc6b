import json
import random

import pandas as pd
import pytest

from streamcube.cube.errors import StreamCubeError

TIMES = ["2024-03-01 00:00:00", "2024-03-01 00:01:00"]
FRAME = pd.DataFrame({"time": pd.to_datetime(TIMES), "room": ["007", "413"], "co2": [0.1, 400]})
RECORDS = [{"time": time, "room": "a", "co2": n} for n, time in enumerate(TIMES)]
READINGS = [{"time": time, "co2": n} for n, time in enumerate(TIMES)]
ROWS = [("co2", "a", time, n) for n, time in enumerate(TIMES)]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.filterwarnings("ignore:.*epoch")
@pytest.mark.parametrize("orient", ["records", "split", "index", "columns", "table"])
def test_the_orients_of_pandas(read, write, orient):
    frames = [FRAME] if orient == "records" else [FRAME, FRAME.set_index("time")]
    for frame in frames:
        for dates in ["iso"] if orient == "table" else ["iso", "epoch"]:
            assert (
                read(write(frame.to_json(orient=orient, date_format=dates))).rows
                == read(FRAME).rows
            )


def test_rows_with_no_names(read, write):
    path = write(FRAME.to_json(orient="values", date_format="iso"))
    assert read(path, header=list(FRAME)).rows == read(FRAME).rows


@pytest.mark.parametrize(
    "document",
    [
        {"count": 2, "page": {"next": None}, "result": {"items": RECORDS}},
        {"data": RECORDS, "links": [{"rel": "self"}]},
        {"device": {"room": "a", "battery": 90}, "readings": READINGS},
        [{"room": "a", "readings": READINGS}],
        {"room": "a", "units": {"co2": "ppm"}, "hourly": {"time": TIMES, "co2": [0, 1]}},
        [["time", "room", "co2"], *(list(record.values()) for record in RECORDS)],
        [{"at": {"time": r["time"]}, "tags": {"room": "a"}, "co2": r["co2"]} for r in RECORDS],
    ],
)
def test_wrapped_and_nested_records(read, write, document):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert read(write(json.dumps(document, indent=1).encode(encoding))).rows == ROWS


def test_documents_in_a_row(read, write):
    assert read(write("".join(json.dumps(record, indent=2) for record in RECORDS))).rows == ROWS


def test_several_lists_are_the_users_choice(read, write):
    path = write(json.dumps({"a": READINGS, "b": READINGS}))
    with pytest.raises(StreamCubeError, match=r"'a', 'b'.*sheet="):
        read(path)
    assert read(path, sheet="*", labels=lambda p: {"room": p.name}).series == list("aabb")


def test_times_keep_or_lack_their_zone(read, write, any_pieces):
    times = ["2024-03-01T00:00:00Z", "2024-03-01T00:00:00+02:00", "2024-03-01T00:00:00"]
    path = write(lines({"time": time, "room": "a", "v": 1} for time in times))
    assert [time[8:13] for time in read(path, zone="Asia/Tokyo").times] == [
        "01 00",
        "29 22",
        "29 15",
    ]


@pytest.mark.parametrize("seed", range(5))
def test_keys_and_types_that_come_late(read, write, any_pieces, seed):
    rng, records, expected = random.Random(seed), [], []
    for n in range(40):
        room = rng.choice(["007", 413, 2**63 + 1][: 1 + n // 10])
        values = {"a": rng.choice([1, 2.5, None, "3.5", True][: 1 + n // 8])}
        values |= {"b": {"c": n}} if n > 30 else {}
        records.append({"time": 1_709_251_200 + n, "room": room, **values})
        time = f"2024-03-01 00:00:{n:02}"
        expected += [("a", str(room), time, float(values["a"]))] if values["a"] else []
        expected += [("b.c", str(room), time, n)] if n > 30 else []
    assert sorted(read(write(lines(records))).rows) == sorted(expected)
    assert sorted(read(write(json.dumps(records))).rows) == sorted(expected)


def test_bad_lines_are_counted(read, write, any_pieces):
    outcome = read(write(lines(RECORDS[:1]) + '{"time": \n\n[1]\n' + lines(RECORDS[1:])))
    assert outcome.rows == ROWS
    assert outcome.rejected == {"bad line: not valid JSON": 1, "bad line: not a JSON object": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[]", "no records"),
        ('{"code": "unauthorized", "message": "token expired"}', "token expired"),
        ('{"time": [1, 2], "v": [1]}', "differ in length"),
        ('[{"a": [{"x": 1}, {"x": 2}], "b": [{"y": 1}, {"y": 2}]}]', "several lists"),
        ("[" * 100_000, "nested too deeply"),
        (lines(RECORDS) + '{"a":' * 100_000 + "1" + "}" * 100_000 + "\n", "nested too deeply"),
        ('[{"room": "é"}]'.encode("cp1252"), "encoding="),
        ("// saved\n" + json.dumps(RECORDS), "At line 1, column 1"),
        (lines({f"k{n}": 1} for n in range(5000)), "5,000 rows need 5,000 columns"),
    ],
    ids=range(9),
)
def test_what_is_no_table(read, write, text, message):
    with pytest.raises(StreamCubeError, match=message):
        read(write(text))
