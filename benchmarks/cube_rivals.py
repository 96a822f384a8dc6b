"""The readings of bench_cube.py, and what else a user might roll them up with."""

import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pandas as pd

SENSORS = 2000
START = pd.Timestamp("2024-01-01")
LEVELS = ["zone", "rack", "sensor"]


class Question(NamedTuple):
    """Means by `label` and `unit`; of one sensor in one hour, if those are given."""

    label: str
    unit: str
    sensor: str | None = None
    hour: pd.Timestamp | None = None

    @property
    def last_minute(self) -> pd.Timestamp:
        return self.hour + pd.Timedelta("59min")

    def sql(self) -> str:
        where = ""
        if self.sensor:
            period = f"time between '{self.hour}' and '{self.last_minute}'"
            where = f"where sensor = '{self.sensor}' and {period}"
        return (
            f"select date_trunc('{self.unit}', time) as cell, {self.label}, avg(value) as mean "
            f"from readings {where} group by all"
        )


def write_readings(path: Path, readings: int, decimals: int | None = None) -> None:
    """A long table in time order: a steady offset for each sensor, a slow wave, and noise."""
    value = f"20 + range % {SENSORS} % 7 + sin(range // {SENSORS} / 229) + hash(range) / 2 ** 64"
    duckdb.execute(
        f"""
        set enable_progress_bar = false;
        copy (
            select timestamp '{START}' + to_minutes(range // {SENSORS}) as time,
                'z' || (range % {SENSORS} // 200) as zone, 'r' || (range % {SENSORS} // 20) as rack,
                's' || (range % {SENSORS}) as sensor,
                {value if decimals is None else f"round({value}, {decimals})"} as value
            from range({readings})
        ) to '{path}'
        """
    )


class Rival:
    """It can `load` a Parquet file, `answer` a question and `close`."""

    is_durable = True

    def settle(self) -> None:
        """Finish what it would otherwise do behind someone's query."""


class DuckDB(Rival):
    """A native table, in a file."""

    name, needs = "DuckDB", ("duckdb",)

    def __init__(self, folder: Path) -> None:
        self._path, self._database = folder / "rival.duckdb", None

    def load(self, source: Path) -> None:
        self.close()
        self._path.unlink(missing_ok=True)
        self.reopen()
        self._database.execute(f"create table readings as from '{source}'; checkpoint")

    @property
    def size(self) -> int:
        return self._path.stat().st_size

    def reopen(self) -> None:
        self.close()
        self._database = duckdb.connect(self._path)
        self._database.execute("set enable_progress_bar = false")

    def answer(self, question: Question) -> pd.DataFrame:
        return self._database.execute(question.sql()).df()

    def close(self) -> None:
        if self._database is not None:
            self._database.close()


class Chdb(Rival):
    """ClickHouse in this process: a MergeTree sorted by series and time, synced on insert."""

    name, needs = "chdb", ("chdb",)

    def __init__(self, folder: Path) -> None:
        from chdb.session import Session

        self._path = folder / "chdb"
        self._session = Session(str(self._path))
        self._session.query("set session_timezone = 'UTC'")

    def load(self, source: Path) -> None:
        labels = ", ".join(f"{level} LowCardinality(String)" for level in LEVELS)
        self._session.query("drop table if exists readings sync")
        self._session.query(
            f"create table readings (time DateTime('UTC'), {labels}, value Float64) "
            "engine MergeTree order by (sensor, time) settings fsync_after_insert = 1"
        )
        self._session.query(f"insert into readings select * from file('{source}')")

    def settle(self) -> None:
        self._session.query("optimize table readings final")

    def answer(self, question: Question) -> pd.DataFrame:
        return self._session.query(question.sql(), "DataFrame")

    def close(self) -> None:
        self._session.close()
        shutil.rmtree(self._path, ignore_errors=True)


class Flox(Rival):
    """xarray with flox, on a dense array that is in memory already."""

    name, needs, is_durable = "xarray and flox", ("xarray", "flox"), False

    def __init__(self, folder: Path) -> None:
        self._array = None

    def load(self, source: Path) -> None:
        import xarray as xr

        first = duckdb.execute(f"from '{source}' limit {SENSORS}").df()
        values = duckdb.execute(f"select value from '{source}'").fetchnumpy()["value"]
        labels = {level: ("sensor", first[level].to_numpy(object)) for level in LEVELS}
        time = pd.date_range(START, periods=len(values) // SENSORS, freq="min")
        self._array = xr.DataArray(
            values.reshape(-1, SENSORS), labels | {"time": time}, ["time", "sensor"], "mean"
        )

    def answer(self, question: Question) -> pd.DataFrame:
        if question.sensor:
            means = self._array.sel(
                sensor=[question.sensor], time=slice(question.hour, question.last_minute)
            )
        else:  # With no gaps, this is the same as one grouping by both, and quicker.
            period = {"hour": "h", "day": "D"}[question.unit]
            means = self._array.resample(time=period).mean().groupby(question.label).mean()
        frame = means.reset_coords(drop=True).to_dataframe().reset_index()
        return frame.rename(columns={"time": "cell"})

    def close(self) -> None:
        self._array = None


def installed_rivals(folder: Path) -> list[Rival]:
    rivals = []
    for kind in (DuckDB, Chdb, Flox):
        if missing := [name for name in kind.needs if find_spec(name) is None]:
            print(f"Skipping {kind.name}: {missing[0]} is not installed.")
        else:
            rivals.append(kind(folder))
    return rivals


def check_agreement(ours: pd.DataFrame, theirs: pd.DataFrame, label: str) -> None:
    """The same cells, and each value within its own error bound."""
    cell = pd.to_datetime(theirs["cell"], utc=True).dt.as_unit("us")
    theirs = theirs.assign(time=cell, **{label: theirs[label].astype(str)})
    both = ours.merge(theirs, on=["time", label], validate="one_to_one")
    assert len(both) == len(ours) == len(theirs) > 0
    assert (np.abs(both["value"] - both["mean"]) <= both.get("error", 0) + 1e-9).all()
