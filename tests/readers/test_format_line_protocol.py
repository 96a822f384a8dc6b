import random
import time

import pyarrow as pa
import pytest

from naive import line_protocol as naive
from streamcube.cube.errors import StreamCubeError
from streamcube.readers.tagged.line_protocol import arrival, parse


def rows(parsed):
    table = parsed.table.set_column(0, "time", parsed.table["time"].cast(pa.int64()))
    return [
        (
            r["time"],
            r["measurement"],
            r["field"],
            r["value"],
            parsed.tag_sets[r["tag_set"]],
            r["line"],
        )
        for r in table.to_pylist()
    ]


def test_escapes_types_and_comments():
    parsed = parse(
        b"# a comment\r\n\r\n"
        b'my\\ cpu\\,1,b=x\\=y,a=C:\\dir\\\\ s="a, \\"b\\" c=1\nd",f\\ 1=-1.5e3,n=7i,u=8u,'
        b"on=T,off=false 1700000000123456789\r\nm value=.5",
        precision="ns",
        now=lambda _: 42,
    )
    tags = {"a": "C:\\dir\\", "b": "x=y"}
    values = {"f 1": -1500, "n": 7, "u": 8, "on": 1, "off": 0}
    assert rows(parsed) == [
        *((1700000000123456789, "my cpu,1", *field, tags, 3) for field in values.items()),
        (42, "m", "value", 0.5, {}, 5),
    ]
    assert (parsed.bad, parsed.strings) == ([], 1)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b"m,a=1", "no fields"),
        (b"m 12", "name=value"),
        (b"m a=1,b=NaN 1", "no number"),
        (b"m a=9223372036854775808i 1", "no number"),
        (b"m a=-1u 1", "no number"),
        (b'm a="open 1', "not closed"),
        (b"m a=1 1.5", "timestamp"),
        (b"m a=1 1700000000000", "outside the years"),
        (b"m a=1", "no timestamp"),
        (b"m,a= b=1 1", "tag"),
        (b"m,a=1,a=2 b=1 1", "tag"),
        (b"m,a=\xff b=1 1", "UTF-8"),
    ],
)
def test_a_bad_line_costs_only_itself(line, reason):
    parsed = parse(b"m a=1 1\n" + line + b'\nm a=3,s="x" 3\n', precision="s", now=None)
    assert [(row[0], row[3]) for row in rows(parsed)] == [(10**9, 1), (3 * 10**9, 3)]
    [bad] = parsed.bad
    assert bad.line == 2 and reason in bad.reason


@pytest.mark.parametrize("digits", [0, 3, 6, 9])
def test_precision_is_inferred(digits):
    parsed = parse(b"m a=1 1700000000" + b"0" * digits, precision=None, now=None)
    assert rows(parsed)[0][0] == 1700000000 * 10**9


def test_each_line_has_its_own_precision_with_the_bounds_of_influxdb_3():
    units = {4_999_999_999: 10**9, 5 * 10**9: 10**6, 5 * 10**12 - 1: 10**6, 5 * 10**12: 10**3}
    units |= {5 * 10**15 - 1: 10**3, 5 * 10**15: 1, -(5 * 10**9): 10**6, 7: 10**9}
    parsed = parse(b"".join(b"m a=1 %d\n" % stamp for stamp in units), precision=None, now=None)
    assert [row[0] for row in rows(parsed)] == [stamp * unit for stamp, unit in units.items()]


def test_untimed_lines_of_a_series_are_readings_and_other_series_share_their_time():
    lines = b"sale amount=5,n=1\nsale,shop=b amount=1\nsale amount=7\nm a=1 3\nsale amount=9"
    parsed = parse(lines, precision="ns", now=lambda _: 100)
    found = [(row[0], row[3]) for row in rows(parsed)]
    assert found == [(100, 5), (100, 1), (100, 1), (101, 7), (3, 1), (102, 9)]


def test_requests_at_one_instant_get_different_times(monkeypatch):
    now = time.time_ns()
    monkeypatch.setattr(time, "time_ns", lambda: now)
    both = [parse(b"sale amount=5\n" * 1500, precision=None, now=arrival) for _ in range(2)]
    times = [row[0] for parsed in both for row in rows(parsed)]
    assert times == sorted(set(times)) and len(times) == 3000


def test_the_order_of_tags_does_not_matter():
    parsed = parse(b"m,a=1,b=2 x=1 1\nn,b=2,a=1 x=1 1", precision="s", now=None)
    assert parsed.tag_sets == [{"a": "1", "b": "2"}]


def test_nothing_and_an_unknown_precision():
    assert rows(parse(b"", precision=None, now=None)) == []
    with pytest.raises(StreamCubeError, match="precision 'sec'"):
        parse(b"", precision="sec", now=None)


NAMES = [b"m", b"cpu", b"a\\ b", b"a\\,b", b"a\\=b", b"c\\d", b"e\\\\", "é".encode(), b'q"', b"x1"]
VALUES = b'1 -2.5 1. .5 1e5 1E-400 1e999 7i -7i 7u t F true FALSE "" "a,b=1" "\\"" "\\\\"'.split()
VALUES += [
    b'"a b"',
    b'"a\nb"',
    b"-9223372036854775808i",
    b"18446744073709551615u",
    b"0" * 25 + b"1i",
]
VALUES += [b"9223372036854775807i", b"0.1234567890123456789"]
NOISE = b' ,="\\\n\r\t#-+.eiu0199tT\xff\0'


def random_line(rng):
    tags = b"".join(
        b",%s=%s" % (name, rng.choice(NAMES)) for name in rng.sample(NAMES, rng.randrange(3))
    )
    fields = [b"%s=%s" % (rng.choice(NAMES), rng.choice(VALUES)) for _ in range(rng.randint(1, 3))]
    stamp = rng.choice([b"", b" -5", b" 1700000000", b" 9223372036854775807"])
    line = bytearray(rng.choice(NAMES) + tags + b" " + b",".join(fields) + stamp)
    for _ in range(rng.choice([0, 0, 1, 1, 3])):
        at = rng.randrange(len(line) + 1)
        line[at : at + rng.randrange(2)] = rng.choices(NOISE, k=rng.randrange(2))
    return bytes(line)


@pytest.mark.parametrize("seed", range(4))
def test_damaged_lines_read_as_the_naive_parser_reads_them(seed):
    rng = random.Random(seed)
    for _ in range(250):
        data = rng.choice([b"\n", b"\r\n"]).join(random_line(rng) for _ in range(rng.randrange(30)))
        precision, unit = rng.choice([("ns", 1), ("s", 10**9)])
        now = rng.choice([None, 77])
        parsed = parse(data, precision=precision, now=now and (lambda _: 77))
        found = rows(parsed), [bad.line for bad in parsed.bad], parsed.strings
        assert found == naive.parse(data, unit, now), data
