"""Random histories of a cube, each step checked against the naive model."""

import os

import numpy as np
import pandas as pd
import pytest

import streamcube as sc
from naive import cube as naive
from support import LEVELS, ROLLUP_LABELS, SERIES, assert_same_cells, scattered

ZONE = "Europe/Berlin"
START = pd.Timestamp("2025-10-25 12:00", tz=ZONE)
WINDOWS = [
    ("1min", "1min"), ("10min", "10min"), ("1h", "1h"), ("1h", "1h"), ("6h", "6h"), ("1d", "1d"),
    ("2h", "1h"), ("50min", "20min"), ("1h", "3h"), ("landmark", "2h"),
]  # fmt: skip
AGGREGATES = ["mean", "sum", "count", "min", "var", "first", "last", "median"]


class History:
    def __init__(self, path, seed, keep_raw):
        self.path, self.random, self.keep_raw = path, np.random.default_rng(seed), keep_raw
        options = {
            "attributes": ["side"],
            "timezone": ZONE,
            "max_accuracy": 2,
            "keep_raw": keep_raw,
        }
        self.cube = sc.create(path, levels=LEVELS, unit="1min", **options)
        self.model = naive.Model(LEVELS, ["side"], ZONE)
        self.sent, self.tables, self.clock = [], {}, START
        self.append()

    def pick(self, choices):
        choices = list(choices)
        return choices[self.random.integers(len(choices))]

    def send(self, frame):
        expired_before = self.cube.info()["expired_before"]
        taken = frame if expired_before is None else frame[frame.time >= expired_before]
        report = self.cube.ingest(frame)
        assert report.accepted == taken[["heat", "load"]].count().sum()
        assert report.accepted + report.rejected == frame[["heat", "load"]].count().sum()
        self.model.ingest(taken)
        self.sent.append(frame)

    def batch(self, start, length):
        series = SERIES[: 3 + len(self.sent)]
        rows = self.pick([5, 40, 150])
        return scattered(self.random.integers(1 << 30), start, length, rows=rows, series=series)

    def append(self):
        self.send(self.batch(self.clock, "6h"))
        self.clock += pd.Timedelta("5h")

    def late(self):
        self.send(self.batch(self.some_time() - pd.Timedelta("1h"), self.pick(["5min", "3h"])))

    def replay(self):
        self.send(self.pick(self.sent))

    def correct(self):
        frame = self.pick(self.sent).sample(frac=0.3, random_state=self.random)
        self.send(frame.assign(heat=frame.heat + 1))

    def delete(self):
        expired_before, rows = self.cube.info()["expired_before"], self.model.readings()
        measure, rack = rows.iloc[self.random.integers(len(rows))][["measure", "rack"]]
        start = self.pick([None, self.some_time()])
        if expired_before is not None:
            start = max(start or expired_before, expired_before)
        doomed = self.model.readings([measure], (start, None), rack=[rack])
        if len(doomed) < (rows.measure == measure).sum():
            view = self.cube[measure].sel(time=slice(start, None), rack=rack)
            assert self.cube.delete(view) == len(doomed)
            self.model.delete(doomed)

    def materialize(self):
        name, question = f"t{self.random.integers(4)}", self.question()
        if self.attempt(lambda: self.view(question).materialize(name) or True):
            self.tables[name] = question
            self.check_table(name)

    def schedule(self):
        name, question = f"t{self.random.integers(4)}", self.question() | {"scheduled": True}
        if self.attempt(lambda: self.view(question).schedule(name, every="1h") or True):
            self.tables[name] = question
            self.check_table(name)

    def refresh(self):
        self.cube.refresh()
        self.cube.verify()
        for name in self.tables:
            self.check_table(name)

    def reopen(self):
        self.cube.close()
        self.path = self.path.rename(self.path.with_name(self.path.name + "_"))
        self.cube = sc.open(self.path)

    def some_time(self):
        seconds = self.random.integers((self.clock - START).total_seconds())
        return (
            (START + pd.Timedelta(seconds=seconds))
            .tz_convert("UTC")
            .floor(self.pick(["20s", "1h"]))
        )

    def question(self):
        question = {
            "measures": self.pick([None, None, ["heat"]]),
            "time": self.pick(
                [(None, None)] * 3 + [tuple(sorted([self.some_time(), self.some_time()]))]
            ),
            "low": self.pick([-np.inf] * 5 + [2]),
            "labels": self.pick([{}] * 3 + [{"zone": [self.model.readings().zone.iloc[0]]}]),
            "by": self.pick(ROLLUP_LABELS),
            "window": self.pick(WINDOWS),
            "agg": self.pick(AGGREGATES),
            "across": self.pick([None] * 4 + ["sum"]),
            "then": self.pick([None] * 4 + ["diff", "fill"]),
            "accuracy": None,
        }
        if question["agg"] in ("mean", "sum", "count"):
            question["accuracy"] = self.pick([None, 1, 1, 3])
        return question

    def view(self, question):
        view = self.cube[question["measures"]] if question["measures"] else self.cube.sel()
        view = view.sel(time=slice(*question["time"]), **question["labels"]).where(
            min=question["low"]
        )
        window, step = question["window"]
        options = {name: question[name] for name in ("by", "agg", "across", "accuracy")}
        view = view.rollup(window=window, step=step, **options)
        return {None: view, "diff": view.diff(), "fill": view.fill(2)}[question["then"]]

    def expected(self, question):
        rows = self.model.readings(
            question["measures"], question["time"], question["low"], **question["labels"]
        )
        (window, step), by = question["window"], ROLLUP_LABELS[question["by"]]
        options = {"agg": question["agg"], "across": question["across"]}
        options["until"] = self.cube.info()["watermark"] if question.get("scheduled") else None
        cells = naive.roll_up(rows, by=by, window=window, step=step, **options)
        if question["then"] is None or not len(cells):
            return cells
        axis = pd.DatetimeIndex(naive.edges(step, ZONE, cells.time.min(), cells.time.max()))
        change = pd.Series.diff if question["then"] == "diff" else lambda v: naive.fill(v, 2)
        return naive.along(cells, axis.as_unit("us"), change)

    def attempt(self, action):
        try:
            return action()
        except sc.StreamCubeError as error:
            if self.keep_raw is None or "have expired" not in str(error):
                raise
            return None

    def check(self, found, question):
        expected = self.expected(question)
        if question["accuracy"] is None:
            assert_same_cells(found, expected)
        else:
            both = found.merge(expected, on=["measure", "series", "time"], validate="1:1")
            assert len(both) == len(found) == len(expected)
            assert ((both.value_x - both.value_y).abs() <= both.error + 1e-10).all()

    def check_table(self, name):
        self.check(self.cube.sql(f"from {name}"), self.tables[name])

    def check_views(self):
        related = [
            question | change | {"scheduled": False}
            for question in self.tables.values()
            for change in (
                {"agg": "sum", "window": self.pick(WINDOWS[2:])},
                {"time": self.question()["time"], "by": self.pick([question["by"], ()])},
            )
        ]
        for question in [self.question(), *([self.pick(related)] if related else [])]:
            found = self.attempt(self.view(question).to_pandas)
            if found is not None:
                self.check(found, question)


@pytest.mark.parametrize("seed", range(int(os.environ.get("STREAMCUBE_HISTORIES", "8"))))
def test_every_view_agrees_with_the_model(tmp_path, request, seed):
    if seed % 2:
        request.getfixturevalue("small_chunks")
    history = History(tmp_path / "history.cube", seed, keep_raw="6h" if seed % 4 > 1 else None)
    actions = ["append", "materialize", "refresh"] * 2 + [
        "schedule",
        "late",
        "replay",
        "correct",
        "delete",
        "reopen",
    ]
    try:
        for _ in range(18):
            getattr(history, history.pick(actions))()
            history.check_views()
        history.refresh()
        kept = history.model.readings(time=(history.cube.info()["expired_before"], None))
        stored = history.cube.sql("select *, zone || '/' || rack as series from readings")
        assert_same_cells(stored, kept)
    finally:
        history.cube.close()
