"""Co-occurrence patterns in an event log, or among the anomalies of a cube's measures."""

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.timeline.durations import Duration
from streamcube.cube.wording import counted
from streamcube.cubes import Cube
from streamcube.events import EventLog
from streamcube.service.dashboard.anomalies import MOST_CELLS
from streamcube.service.dashboard.encoding import Json, jsonable, micros, records, time_slice
from streamcube.service.dashboard.summary import summary_of
from streamcube.service.dashboard.viewport import ViewParams, Viewport
from streamcube.service.resolution import round_duration
from streamcube.service.searches import newest_events, notable_rows, witness_events

MOST_EVENTS = 200_000
_MOST_PATTERNS = 5000
_MOST_SERIES = 20_000
_MIN_STREAMS = (16, 8, 4, 3, 2, 1)
_TIGHTER = 30
_ENOUGH = 3
_SHOWN = 100
_EVENTS_DRAWN = 200


class PatternParams(BaseModel):
    log: str | None = Field(None, description="Without one: which measures go wrong together.")
    within: str | None = None
    period: str | None = None
    min_streams: int | None = Field(None, ge=1)


def patterns(cube: Cube, params: PatternParams) -> Json:
    if params.log is None and len(summary_of(cube).measures) < 2:
        note = "It takes two measures for their anomalies to come together."
        return {"events": 0, "notes": [note], "total": 0, "found": []}
    usual = None
    if params.log is None:
        log, notes, usual = _anomalies(cube)
    else:
        log, notes = newest_events(cube, params.log, MOST_EVENTS)
    events = log.to_pandas()
    answer = {"events": len(events), "notes": notes, "total": 0, "found": []}
    if events.empty:
        return answer
    gap = _usual_gap(events)
    nears = [usual] if usual else [round_duration(gap / _TIGHTER), round_duration(gap)]
    for within in [params.within] if params.within else dict.fromkeys(map(str, nears)):
        near = Duration.parse(within, "within", zero=True).nominal
        period = params.period or str(round_duration(max(np.ptp(micros(events["time"])), near)))
        least, found, by_chance = _search(log, events, params, within, period)
        if len(found):
            break
    if by_chance:
        notes.append(
            f"Left out {counted(by_chance, 'pattern')} that chance would explain. "
            "Choose a number of streams to see every one."
        )
    return answer | {
        "within": within,
        "period": period,
        "min_streams": least,
        "total": len(found),
        "found": [
            jsonable(row) | {"events": records(witness_events(events, row).head(_EVENTS_DRAWN))}
            for row in found.head(_SHOWN).to_dict("records")
        ],
    }


def _search(
    log: EventLog, events: pd.DataFrame, params: PatternParams, within: str, period: str
) -> tuple[int, pd.DataFrame, int]:
    """The first try that finds enough; or the last that found more, ahead of one that overflows.

    Gives its least streams, its patterns, and how many others it put down to chance.
    """
    given, best = params.min_streams, None
    streams = events["stream"].nunique()
    for least in [given] if given else [n for n in _MIN_STREAMS if n <= streams]:
        query = log.cooccurrences(
            within=within, period=period, min_streams=least, max_patterns=_MOST_PATTERNS
        )
        try:
            if params.log is None or given:
                found, by_chance = query.to_pandas(), 0
            else:
                found, left_out = notable_rows(query)
                by_chance = int(left_out.sum())
        except StreamCubeError:
            if best is None:
                raise
            break
        if best is None or len(found) > len(best[1]):
            best = least, found, by_chance
        # Fewer streams would only add to what chance explains.
        is_crowded = len(found) + by_chance > _MOST_PATTERNS / 10
        if len(found) >= _ENOUGH or (len(found) and least <= 2) or is_crowded:
            break
    assert best is not None
    return best


def _usual_gap(events: pd.DataFrame) -> float:
    gaps = events.groupby("stream")["time"].diff() / pd.Timedelta(1, "us")
    return float(gaps[gaps > 0].median()) if (gaps > 0).any() else 0.0


def _anomalies(cube: Cube) -> tuple[EventLog, list[str], Duration]:
    """An event for each anomaly, seen in its region; notes; and how near is together."""
    sizes = summary_of(cube).measures["series"].sort_values(ascending=False, kind="stable")
    taken = sizes.iloc[: max(2, (sizes.cumsum() <= _MOST_SERIES).sum())].head(20)
    notes = []
    if len(taken) < len(sizes):
        notes.append(f"Only the {len(taken)} largest of {len(sizes)} measures were searched.")
    port = Viewport(cube, ViewParams(measure=taken.index[0]))
    window = port.window(int(np.clip(MOST_CELLS // taken.sum(), 96, 1000)))
    view = cube[list(taken.index)].sel(time=time_slice(port.span)).rollup(window=str(window))
    log = view.anomalies().events(stream="region", item="measure")
    return log, notes, round_duration(3 * window.nominal)
