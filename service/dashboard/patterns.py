"""Co-occurrence patterns in an event log, or among the anomalies of a cube's measures."""

import pandas as pd
from pydantic import BaseModel, Field

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.timeline.durations import Duration
from streamcube.cubes import Cube
from streamcube.events import EventLog
from streamcube.service.dashboard.anomalies import MOST_CELLS
from streamcube.service.dashboard.catalog import snapshot_of
from streamcube.service.dashboard.resolution import round_duration
from streamcube.service.dashboard.scope import Question, Scope
from streamcube.service.dashboard.wire import Answer, micros, plain, records, time_slice

MOST_EVENTS = 200_000
_MOST_PATTERNS = 5000
_MOST_SERIES = 20_000
_MIN_STREAMS = (16, 8, 4, 3, 2, 1)
_ENOUGH = 3
_SHOWN = 100
_EVENTS_DRAWN = 200


class PatternQuestion(BaseModel):
    log: str | None = Field(None, description="Without one: which measures go wrong together.")
    within: str | None = None
    period: str | None = None
    min_streams: int | None = Field(None, ge=1)


def patterns(cube: Cube, question: PatternQuestion) -> Answer:
    if question.log is None and len(snapshot_of(cube).measures) < 2:
        note = "It takes two measures for their anomalies to come together."
        return {"events": 0, "notes": [note], "total": 0, "found": []}
    notes: list[str] = []
    usual: Duration | None = None
    if question.log is None:
        log, usual = _anomalies(cube, notes)
    else:
        log = _newest_events(cube, question.log, notes)
    events = log.to_pandas()
    answer = {"events": len(events), "notes": notes, "total": 0, "found": []}
    if events.empty:
        return answer
    times = micros(events["time"])
    within = question.within or str(usual or _usual_gap(events))
    whole = max(times.max() - times.min(), Duration.parse(within, "within", zero=True).nominal)
    period = question.period or str(round_duration(whole))
    streams = events["stream"].nunique()
    tries = [question.min_streams] if question.min_streams else _fewer_and_fewer(streams)
    least, found = _search(log, within, period, tries)
    return answer | {
        "within": within,
        "period": period,
        "min_streams": least,
        "total": len(found),
        "found": [
            plain(pattern) | {"events": _witness(events, pattern)}
            for pattern in found.head(_SHOWN).to_dict("records")
        ],
    }


def _search(log: EventLog, within: str, period: str, tries: list[int]) -> tuple[int, pd.DataFrame]:
    """The first try that finds enough; or the last that found any, ahead of one that overflows."""
    best = None
    for least in tries:
        query = log.cooccurrences(
            within=within, period=period, min_streams=least, max_patterns=_MOST_PATTERNS
        )
        try:
            found = query.to_pandas()
        except StreamCubeError:
            if best is None:
                raise
            break
        if best is None or len(found) > len(best[1]):
            best = least, found
        if len(found) >= _ENOUGH or (len(found) and least <= 2):
            break
    assert best is not None
    return best


def _fewer_and_fewer(streams: int) -> list[int]:
    return [least for least in _MIN_STREAMS if least <= streams]


def _usual_gap(events: pd.DataFrame) -> Duration:
    gaps = events.groupby("stream")["time"].diff() / pd.Timedelta(1, "us")
    return round_duration(gaps[gaps > 0].median() if (gaps > 0).any() else 0)


def _newest_events(cube: Cube, name: str, notes: list[str]) -> EventLog:
    log, snapshot = cube.events(name), snapshot_of(cube)
    stored = snapshot.find_log(name)
    assert stored is not None
    if sum(file.rows for file in snapshot.files_of("events", stored.name)) <= MOST_EVENTS:
        return log
    table = stored.name.replace('"', '""')
    since = cube.sql(f'select time from "{table}" order by time desc limit 1 offset {MOST_EVENTS}')
    notes.append(f"Only the newest {MOST_EVENTS:,} events were searched.")
    return log.sel(slice(since["time"].iloc[0], None))


def _anomalies(cube: Cube, notes: list[str]) -> tuple[EventLog, Duration]:
    """An event for each anomaly, seen in its region; and how near is together."""
    snapshot = snapshot_of(cube)
    sizes = pd.Series({name: len(m.series) for name, m in snapshot.measures.items()}, dtype=int)
    sizes = sizes.sort_values(ascending=False, kind="stable")
    taken = sizes.iloc[: max(2, (sizes.cumsum() <= _MOST_SERIES).sum())].head(20)
    if len(taken) < len(sizes):
        notes.append(f"Only the {len(taken)} largest of {len(sizes)} measures were searched.")
    scope = Scope(cube, Question(measure=taken.index[0]))
    columns = min(1000, max(96, MOST_CELLS // taken.sum()))
    window = scope.window(int(columns))
    view = cube[list(taken.index)].sel(time=time_slice(scope.span)).rollup(window=str(window))
    log = view.anomalies().events(stream="region", item="measure")
    return log, round_duration(3 * window.nominal)


def _witness(events: pd.DataFrame, pattern: Answer) -> list[Answer]:
    """The pattern's first events in the streams and time of its witness."""
    seen = events.loc[events["time"].between(pattern["start_time"], pattern["end_time"])]
    seen = seen[seen["item"].isin(pattern["items"]) & seen["stream"].isin(pattern["streams"])]
    return records(seen.head(_EVENTS_DRAWN))
