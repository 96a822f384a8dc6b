"""A rule's episodes as it now sees them, each tied to the alert that was raised for it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from streamcube.cube.store.alerts import Alert, Episode, read_episodes
from streamcube.cube.store.store import Store
from streamcube.cube.timeline.spans import FOREVER, Span


class Ledger:
    """It reads stored episodes as they are needed, and keeps changes in memory.

    Without a store it starts empty, as a trial does.
    """

    def __init__(self, store: Store | None, rule: str) -> None:
        self._store, self._rule = store, rule
        self._by_series: dict[str, list[Episode]] = defaultdict(list)
        self._stored: dict[int, Episode] = {}
        """As they were read, by id."""
        self._asked: set[tuple[str, str]] = set()

    def series_from(self, time: int) -> set[str]:
        """Those with an episode that is open, or stands until this time or later."""
        names = {own.series for own in self._held() if own.until >= time or own.is_open}
        if self._store is not None:
            rows = self._store.select(
                "select series from episodes where rule = ?1 and until >= ?2"
                " union select series from episodes where rule = ?1 and is_open",
                self._rule,
                time,
            )
            names.update(name for (name,) in rows)
        return names

    def within(self, spans: dict[str, Span]) -> dict[str, list[Episode]]:
        """Each series' episodes that are open or reach into its span, ordered by their alerts."""
        # Those that reach about as far back are read together: one long episode must not bring
        # in the whole past of the others.
        latest, alike = max(span.start for span in spans.values()), defaultdict(list)
        for series, span in spans.items():
            alike[int(latest - span.start).bit_length()].append(series)
        for names in alike.values():
            self._load(
                "series in (select value from json_each(?)) and until >= ? and time < ?",
                names,
                min(spans[name].start for name in names),
                max(spans[name].stop for name in names),
            )
        self._load("is_open")
        found = {}
        for series, (start, stop) in spans.items():
            own = (
                e
                for e in self._by_series[series]
                if e.time < stop and (e.until >= start or e.is_open)
            )
            found[series] = sorted(own, key=_start)
        return found

    def open(self) -> list[Episode]:
        self._load("is_open")
        return [episode for episode in self._held() if episode.is_open]

    def fired(self, since: int = -FOREVER) -> list[Episode]:
        """The current episodes with an alert that are open or last until `since`, by time."""
        self._load("until >= ?", since)
        self._load("is_open")
        own = (
            e
            for e in self._held()
            if e.alert and e.is_current and (e.end_time >= since or e.is_open)
        )
        return sorted(own, key=lambda episode: (episode.time, episode.series))

    def revise(
        self,
        series: str,
        old: list[Episode],
        new: list[Episode],
        raise_for: Callable[[Episode], Alert],
    ) -> None:
        """Put what was found in place of the old. An episode that overlaps an alert has it."""
        unclaimed, kept = [episode for episode in old if episode.alert], []
        pending = {episode.time: episode.id for episode in old if not episode.alert}
        for episode in new:
            if episode.fired_at is None:
                kept.append(replace(episode, id=pending.get(episode.time)))
                continue
            while unclaimed and unclaimed[0].last < episode.time:
                kept.append(_withdrawn(unclaimed.pop(0)))
            claimed = []
            while unclaimed and _start(unclaimed[0]) <= episode.last:
                claimed.append(unclaimed.pop(0))
            if claimed:
                kept += _with_alerts(episode, claimed)
            else:
                kept.append(replace(episode, alert=raise_for(episode)))
        gone = set(map(id, old))
        others = [episode for episode in self._by_series[series] if id(episode) not in gone]
        self._by_series[series] = [*others, *kept, *map(_withdrawn, unclaimed)]

    def undecided(self) -> list[Episode]:
        """Those whose `is_open` may be out of date: they were open, or have changed."""
        self._load("is_open")
        return [e for e in self._held() if e.is_current and (e.is_open or self._is_changed(e))]

    def changes(self) -> list[tuple[Episode | None, Episode | None]]:
        """Each episode that differs, as it was stored and as it is."""
        held = list(self._held())
        pairs = [(self._stored.get(e.id or 0), e) for e in held if self._is_changed(e)]
        pairs.sort(key=lambda pair: (pair[1].time, pair[1].series))
        gone = self._stored.keys() - {episode.id for episode in held}
        return [*((self._stored[number], None) for number in sorted(gone)), *pairs]

    def _is_changed(self, episode: Episode) -> bool:
        return episode != self._stored.get(episode.id or 0)

    def _held(self) -> Iterable[Episode]:
        return (episode for own in self._by_series.values() for episode in own)

    def _load(self, condition: str, *values: int | Collection[str]) -> None:
        if self._store is not None and (key := (condition, str(values))) not in self._asked:
            self._asked.add(key)
            for episode in read_episodes(self._store.select, self._rule, condition, *values):
                if episode.id is not None and episode.id not in self._stored:
                    self._stored[episode.id] = episode
                    self._by_series[episode.series].append(replace(episode))


def _start(episode: Episode) -> int:
    """That of its alert, if it has one."""
    return episode.alert.time if episode.alert else episode.time


def _withdrawn(episode: Episode) -> Episode:
    """Its alert stays, and is its own again if the episode comes back."""
    return replace(episode, is_current=False, is_open=False)


def _with_alerts(episode: Episode, claimed: list[Episode]) -> list[Episode]:
    """Of alerts that late readings have joined, the last goes on, and the first tells the start."""
    first, *later = claimed
    assert first.alert is not None
    starts_later = not later and first.is_current and episode.time > first.alert.time
    if episode.time < first.alert.time or starts_later:
        first = replace(first, alert=replace(first.alert, time=episode.time))
    *ended, going_on = first, *later
    episode = replace(episode, id=going_on.id, alert=going_on.alert, is_open=going_on.is_open)
    episode.measure = episode.measure or going_on.measure
    return [*map(_withdrawn, ended), episode]
