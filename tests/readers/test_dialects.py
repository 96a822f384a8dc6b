"""Tables in random dialects read back, and random damage never gives a wrong number or a crash."""

import datetime as dt
import gzip
import random

import pytest

from naive.table_writer import save
from streamcube.cube.batch import Tally
from streamcube.cube.errors import StreamCubeError
from streamcube.readers import source
from streamcube.readers.events import read_event_batches
from streamcube.readers.text import parsing

ROOMS = ["007", "NA", "1.10", "a,b;c|d", 'say "hi"', "Küche", "Room 12", "1,5", "Total"]
NAMES = ["time", "room", "temp", "co2"]
SEEDS = range(100)


@pytest.fixture
def rng(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(source, "PIECE_CELLS", rng.choice([40, 1_000_000]))
    monkeypatch.setattr(parsing, "WIDE", rng.choice([2, 1000, 1000]))
    return rng


def times(rng, count):
    first = dt.datetime(2024, 3, 13) + dt.timedelta(seconds=rng.randrange(86_400))
    return [first + dt.timedelta(seconds=3607 * row) for row in range(count)]


def table(rng, count):
    def value():
        return rng.choice([None, rng.randrange(-50, 999), round(rng.uniform(-1e5, 1e7), 2)])

    return [
        (time, rng.choice(ROOMS), value(), row + 0.25) for row, time in enumerate(times(rng, count))
    ]


def readings(rows):
    return sorted(
        (measure, room, str(time), value)
        for time, room, *values in rows
        for measure, value in zip(NAMES[2:], values, strict=True)
        if value is not None
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_readings_read_back(read, write, rng):
    rows = table(rng, rng.choice([3, 8, 40]))
    saved = save(rng, NAMES, rows)
    outcome = read(write(saved.content))
    assert (sorted(outcome.rows), outcome.rejected) == (readings(rows), {}), saved.dialect


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_events_read_back(write, rng):
    rows = [(time, rng.choice(ROOMS), rng.choice(ROOMS)) for time in times(rng, 12)]
    saved, tally, found = save(rng, ["time", "reader", "tag"], rows), Tally(), []
    roles = {"stream": "reader", "item": "tag"}
    for events in read_event_batches(write(saved.content), dt.UTC, tally, roles, lambda _: None):
        streams, items = events.streams.take(events.stream), events.items.take(events.item)
        stamps = events.time.astype("datetime64[us]").tolist()
        found += zip(stamps, streams.to_pylist(), items.to_pylist(), strict=True)
    assert (sorted(found), tally.reasons) == (rows, {}), saved.dialect


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_counts_reconcile_when_lines_are_damaged(read, write, rng):
    rows = [(*row[:2], 1.5, row[3]) for row in table(rng, 30)]
    spoilers = [lambda cells: cells[:2], lambda cells: [*cells[:1], "7", "7", *cells[1:]]]
    damage = {at: rng.choice(spoilers) for at in rng.sample(range(1, 29), 2)}
    saved = save(rng, NAMES, rows, damage.items())
    outcome = read(write(saved.content))
    whole = [row for at, row in enumerate(rows) if at not in damage]
    assert sorted(outcome.rows) == readings(whole), saved.dialect
    assert outcome.rejected == {"wrong number of cells": 4}, saved.dialect


@pytest.mark.parametrize("seed", SEEDS)
def test_noise_in_one_place_spoils_no_other_rows(read, write, rng):
    rows = table(rng, 20)
    saved = save(rng, NAMES, rows)
    content = gzip.decompress(saved.content) if saved.dialect["gzip"] else saved.content
    at = rng.randrange(len(content))
    noise = bytes(rng.choices(b'",;\t|\n\r 0.-:#e\0\xff\xc3', k=rng.randrange(4)))
    try:
        outcome = read(write(content[:at] + noise + content[at + rng.randrange(4) :]))
    except StreamCubeError:
        return
    # Noise in the header may rename a measure, or change the zone.
    compared = slice(None) if 2 * at > len(content) else slice(1, None, 2)
    found, expected = ({row[compared] for row in each} for each in (outcome.rows, readings(rows)))
    assert len(found - expected) <= 4, saved.dialect


@pytest.mark.parametrize("seed", SEEDS)
def test_nonsense_gives_readings_or_our_own_error(read, write, rng):
    words = ["time", "room", "v", "Price", "Ticker", "2024-03-01", "03/04/24", "10:00", "1", "1,5"]
    words += ["1.234", "5 ms", "2 s", "1e999", "Total", "---", "#", '"', "'", "", "", "é", "sep=;"]
    words += ["1710428940", "45365.4166666667", "year", "month", "metric", "value", "UTC", "°C"]
    options = rng.choice(
        [{}, {}, {"start": "2024"}, {"columns": "room"}, {"columns": ["room", "measure"]}]
    ) | rng.choice([{}, {}, {"skip": 1}, {"header": ["time", "v"]}, {"labels": {"room": "a"}}])
    for _ in range(5):
        separator, width = rng.choice(",;\t| "), rng.randrange(1, 5)
        lines = [
            separator.join(rng.choices(words, k=rng.choice([width, width, rng.randrange(6)])))
            for _ in range(rng.randrange(7))
        ]
        text = rng.choice(["", f"time{separator}room{separator}v\n"]) + "\n".join(lines)
        try:
            outcome = read(write(text), **options)
        except StreamCubeError as error:
            assert str(error)
        else:
            assert len(outcome.rows) <= text.count(separator) + text.count("\n") + 1
