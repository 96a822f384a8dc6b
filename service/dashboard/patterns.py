"""Co-occurrence patterns in an event log, or among the anomalies of a cube's measures."""

import pandas as pd
from pydantic import BaseModel, Field

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.timeline.durations import Duration
from streamcube.cube.wording import counted
from streamcube.cubes import Cube
from streamcube.events import EventLog
from streamcube.service.dashboard.anomalies import MOST_CELLS
from streamcube.service.dashboard.catalog import snapshot_of
from streamcube.service.dashboard.scope import Question, Scope
from streamcube.service.dashboard.wire import Answer, micros, plain, records, time_slice
from streamcube.service.event_logs import beyond_chance, newest_events
from streamcube.service.resolution import round_duration

MOST_EVENTS = 200_000
_MOST_PATTERNS = 5000
_MOST_SERIES = 20_000
_MIN_STREAMS = (16, 8, 4, 3, 2, 1)
_TIGHTER = 30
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
        log, notes = newest_events(cube, question.log, MOST_EVENTS)
    events = log.to_pandas()
    answer = {"events": len(events), "notes": notes, "total": 0, "found": []}
    if events.empty:
        return answer
    gap = _usual_gap(events)
    nears = [usual] if usual else [round_duration(gap / _TIGHTER), round_duration(gap)]
    for within in [question.within] if question.within else dict.fromkeys(map(str, nears)):
        period = question.period or _whole_time(events, within)
        least, found, by_chance = _search(log, events, question, within, period)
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
            plain(pattern) | {"events": _witness(events, pattern)}
            for pattern in found.head(_SHOWN).to_dict("records")
        ],
    }


def _search(
    log: EventLog, events: pd.DataFrame, question: PatternQuestion, within: str, period: str
) -> tuple[int, pd.DataFrame, int]:
    """The first try that finds enough; or the last that found more, ahead of one that overflows.

    Gives its least streams, its patterns, and how many others it put down to chance.
    """
    given, best = question.min_streams, None
    for least in [given] if given else _fewer_and_fewer(events["stream"].nunique()):
        query = log.cooccurrences(
            within=within, period=period, min_streams=least, max_patterns=_MOST_PATTERNS
        )
        try:
            found = every = query.to_pandas()
        except StreamCubeError:
            if best is None:
                raise
            break
        if question.log is not None and not given:
            found = beyond_chance(every, events, within, period, least)
        if best is None or len(found) > len(best[1]):
            best = least, found, len(every) - len(found)
        # Fewer streams would only add to what chance explains.
        if len(found) >= _ENOUGH or (len(found) and least <= 2) or len(every) > _MOST_PATTERNS / 10:
            break
    assert best is not None
    return best


def _whole_time(events: pd.DataFrame, within: str) -> str:
    times, near = micros(events["time"]), Duration.parse(within, "within", zero=True)
    return str(round_duration(max(times.max() - times.min(), near.nominal)))


def _fewer_and_fewer(streams: int) -> list[int]:
    return [least for least in _MIN_STREAMS if least <= streams]


def _usual_gap(events: pd.DataFrame) -> float:
    gaps = events.groupby("stream")["time"].diff() / pd.Timedelta(1, "us")
    return float(gaps[gaps > 0].median()) if (gaps > 0).any() else 0.0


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
