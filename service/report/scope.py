"""Which of a cube's cells the report looks at, so that its cost is bounded whatever the size."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.regions import labels_of, name_of
from streamcube.cube.store.parts import identifier
from streamcube.cube.timeline.durations import Duration
from streamcube.cubes import Cube
from streamcube.mining.drift import autocorrelation
from streamcube.reduction.hierarchy import natural_key
from streamcube.service.report.assumptions import Assumption, quoted
from streamcube.service.report.wording import Clock
from streamcube.service.resolution import window_for
from streamcube.views import View

MOST_MEASURES = 60
MOST_WATCHED_SERIES = 20_000
MOST_WATCHED_CELLS = 8_000_000
MOST_PAIRED_SERIES = 1_500
MOST_PAIRED_CELLS = 2_000_000
_LONGEST_WATCHED = 100_000
_LONGEST_PAIRED = 3_000
_DRIFTING = 0.75
_OFTEN_EMPTY = 0.15
_TOTALS = """
    select measure, count(*) as readings, count(distinct row({levels})) as series,
        min(value) as least, avg(value) as mean, max(value) as most
    from readings group by measure
"""
_BULK = "select approx_quantile(epoch(time), [0.002, 0.998]) from readings"


@dataclass(frozen=True)
class Tuning:
    """What the user said about the search. The rest is chosen from the data."""

    window: str | None = None
    diff: bool | None = None
    threshold: float | None = None
    max_lag: int | str | None = None
    within: str = "60s"
    period: str | None = None
    min_streams: int | None = None

    def check(self, unit: str) -> None:
        """Refuses at once what would make sections fail after the files were read."""
        for name in ("window", "max_lag", "within", "period"):
            if isinstance(text := getattr(self, name), str):
                Duration.parse(text, name, zero=name == "within")
        if self.window and not Duration.parse(unit, "unit").tiles(Duration.parse(self.window)):
            raise StreamCubeError(f"window= must be a whole number of ticks, which are {unit}.")


@dataclass(frozen=True)
class Cells:
    view: View
    levels: list[str]
    window: Duration
    remark: str
    """What was left out to keep within bounds."""


class Scope:
    def __init__(
        self, cube: Cube, tuning: Tuning, pace: Duration | None = None, has_dates: bool = True
    ) -> None:
        self.cube, self.tuning, self.info = cube, tuning, cube.info()
        self.pace = pace or Duration.parse(self.info["unit"])
        ends = [self.info, *self.info["events"].values()]
        times = [each[end] for each in ends for end in ("first", "last") if each[end] is not None]
        if not times:
            raise StreamCubeError("There is nothing to report on: no reading was accepted.")
        self.first, self.last = min(times), max(times)
        self.clock = Clock(self.pace, self.first, has_dates)
        self.assumptions: list[Assumption] = []

    @cached_property
    def totals(self) -> pd.DataFrame:
        levels = ", ".join(map(identifier, self.info["levels"]))
        totals = self.cube.sql(_TOTALS.format(levels=levels)).set_index("measure")
        return totals.loc[sorted(totals.index, key=natural_key)]

    @cached_property
    def members(self) -> pd.DataFrame:
        return self.cube.sql("from series")[self.info["levels"]]

    @cached_property
    def measures(self) -> list[str]:
        """Those worth a search: they vary, and do not merely count the rows."""
        totals = self.totals[self.totals["most"] > self.totals["least"]]
        if len(totals) and (constant := list(self.totals.index.difference(totals.index))):
            self.assumptions.append(Assumption(f"Not searched, as constant: {quoted(constant)}."))
        fullest = totals["readings"].nlargest(MOST_MEASURES).index
        if len(totals) > len(fullest):
            text = f"Only the {len(fullest)} fullest of {len(totals):,} measures were searched."
            self.assumptions.append(Assumption(text, "--measures"))
        varying = [name for name in totals.index if name in fullest]
        counters = self._counters(varying) if len(varying) > 1 else []
        if counters and len(counters) < len(varying):
            text = f"Not searched, as only keeping count of time or rows: {quoted(counters)}."
            self.assumptions.append(Assumption(text, "--measures"))
            return [name for name in varying if name not in counters]
        return varying

    def _counters(self, measures: list[str]) -> list[str]:
        window = str(window_for(self.pace, self._length, 200))
        cells = self.cube[measures].sel(self._time).rollup(by=[], window=window, agg="max")
        found = []
        for name, own in cells.to_pandas().groupby("measure", sort=False):
            steps = own["value"].diff().to_numpy()[2:-1]
            usual = np.median(steps) if len(steps) >= 10 else 0
            if usual > 0 and np.isclose(steps, usual, rtol=0.005).mean() > 0.9:
                found.append(str(name))
        return found

    @cached_property
    def _time(self) -> slice:
        """All of it, unless a few stray dates lie far from the rest."""
        bulk = self.cube.sql(_BULK).iloc[0, 0]
        start, end = (pd.Timestamp(round(1e6 * each), unit="us", tz=self.first.tz) for each in bulk)
        first, last, margin = self.info["first"], self.info["last"], (end - start) / 10
        if start == end or (last - first) / (end - start) < 5:
            return slice(first, last)
        start, end = max(first, start - margin), min(last, end + margin)
        text = (
            f"A few stray dates were passed over: the search ran {self.clock.between(start, end)}."
        )
        self.assumptions.append(Assumption(text))
        return slice(start, end)

    @property
    def _length(self) -> float:
        return (self._time.stop - self._time.start) / pd.Timedelta(1, "us")

    @cached_property
    def watched(self) -> Cells:
        """For anomalies, which can be brief: as fine as is affordable."""
        return self._cells(MOST_WATCHED_SERIES, MOST_WATCHED_CELLS, _LONGEST_WATCHED)

    @cached_property
    def paired(self) -> Cells:
        """For pairs, whose number grows with the square of the series."""
        return self._cells(MOST_PAIRED_SERIES, MOST_PAIRED_CELLS, _LONGEST_PAIRED)

    def _cells(self, most_series: int, most_cells: int, longest: int) -> Cells:
        if not self.measures:
            raise StreamCubeError("No measure ever changes its value.")
        view, levels, remark = self.cube[self.measures].sel(self._time), self.info["levels"], ""
        count, each = self.totals.loc[self.measures, "series"].sum(), len(self.measures)
        if count > most_series:
            view, levels, count, remark = self._narrowed(view, levels, most_series // each)
            count *= each
        window = window_for(self.pace, self._length, min(longest, most_cells / count))
        if self.tuning.window is not None:
            window = Duration.parse(self.tuning.window, "window")
        return Cells(view.rollup(by=levels[-1], window=str(window)), levels, window, remark)

    def _narrowed(
        self, view: View, levels: list[str], most: int
    ) -> tuple[View, list[str], int, str]:
        """The means of a coarser level, or else an even sample of the coarsest."""
        for depth in range(len(levels) - 1, 0, -1):
            count = len(self.members[levels[:depth]].drop_duplicates())
            if 8 <= count <= most:
                remark = f"There are too many series to search, so each {levels[depth - 1]} is one."
                return view, levels[:depth], count, remark
        finest = self.members[levels[-1]]
        names = sorted(finest.unique(), key=natural_key)
        kept = names[:: -(-len(finest) // most)]
        count = int(finest.isin(kept).sum())
        remark = f"To bound the work, {count:,} of the {len(finest):,} series were searched."
        return view.sel(**{levels[-1]: kept}), levels, count, remark

    @cached_property
    def grid(self) -> pd.DataFrame:
        """The paired cells, with a column for each measure and series."""
        cells = self.paired.view.to_xarray()
        times = pd.DatetimeIndex(cells["time"].to_numpy(), tz="UTC").tz_convert(self.first.tz)
        names = cells["series"].to_numpy()
        frames = {
            name: pd.DataFrame(cells[name].transpose("time", "series").to_numpy(), times, names)
            for name in self.measures
        }
        return pd.concat(frames, axis=1).dropna(axis=1, how="all")

    @cached_property
    def skips_empty(self) -> bool:
        """Whether all series pause together, as prices do at weekends."""
        return bool(self.grid.isna().all(axis=1).mean() > _OFTEN_EMPTY)

    @cached_property
    def compared(self) -> pd.DataFrame:
        """The grid as the miners see it before any differences, by their names for its columns."""
        grid = self.grid.dropna(how="all") if self.skips_empty else self.grid
        return grid.set_axis(list(self.keys), axis=1)

    @cached_property
    def keys(self) -> dict[str, tuple[str, str]]:
        """The measure and series for each name that the miners use."""
        several = len(self.measures) > 1
        return {
            series + several * ("/" + name_of([measure])): (measure, series)
            for measure, series in self.grid.columns
        }

    @cached_property
    def differenced(self) -> bool:
        if self.tuning.diff is not None:
            return self.tuning.diff
        memory = autocorrelation(self.compared.to_numpy().T)
        drifting = bool((memory > _DRIFTING).sum() >= 2)
        if drifting:
            text = (
                "Series that drift look alike by chance, so their changes were compared, not "
                "their levels."
            )
            self.assumptions.append(Assumption(text, "--no-diff"))
        return drifting

    @property
    def mined(self) -> View:
        view = self.paired.view.compact() if self.skips_empty else self.paired.view
        return view.diff() if self.differenced else view

    @property
    def mined_cells(self) -> pd.DataFrame:
        return self.compared.diff() if self.differenced else self.compared

    @cached_property
    def spreads(self) -> pd.Series:
        """How widely a typical series of each measure ranges."""
        each = self.grid.quantile(0.99) - self.grid.quantile(0.01)
        usual = each[each > 0].groupby(level=0).median().reindex(self.measures)
        return usual.fillna(self.totals["most"] - self.totals["least"])

    def check_length(self, fewest: int) -> None:
        """Finding nothing in too few cells would read as a clean bill of health."""
        if (steps := len(self.compared)) < fewest:
            raise StreamCubeError(f"It takes {fewest} steps of time, and the data has {steps}.")

    def called(self, measure: str, series: str) -> str:
        """Such as "co2 in room 413", without what is the same for all."""
        labels, levels = labels_of(series), self.info["levels"]
        if len(self.members) == 1:
            return measure
        if series == "total":
            return "all series" if len(self.measures) == 1 else f"{measure} overall"
        place = "/".join(labels)
        if len(labels) == 1 and labels[0][0].isdigit() and levels[0] != "file":
            place = f"{levels[0]} {place}"
        return place if measure == "value" else f"{measure} in {place}"

    def line(self, measure: str, region: str, time: slice, window: Duration) -> pd.Series:
        """The mean of a region, which is named as a series is."""
        parts: Sequence[str] = [] if region == "total" else labels_of(region)
        labels = dict(zip(self.info["levels"], parts, strict=False))
        view = self.cube[measure].sel(time, **labels).rollup(by=[], window=str(window))
        return view.to_pandas().set_index("time")["value"]
