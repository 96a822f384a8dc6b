"""Series that are silent, stuck, spiking or unlike their peers, within one window of cells."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from streamcube.mining.anomalies import episodes, symptoms
from streamcube.mining.anomalies.episodes import SILENT, UNLIKE_PEERS, episodes_of
from streamcube.mining.anomalies.jobs import Crew, Part, Sheet, Shelf, gather, strips
from streamcube.mining.anomalies.statistics import (
    MAD_PER_SIGMA,
    ROUNDING,
    SortedRows,
    by_blocks,
    in_blocks,
    median,
    ratio,
)
from streamcube.mining.anomalies.symptoms import Symptoms
from streamcube.mining.mined_view import ViewStretch

PERIOD = 8192
MARGIN = 2048
WINDOW = PERIOD + 2 * MARGIN
"""Each aligned period of cells is judged within so many around it."""
_BLOCK = 32
_UNLIKE_AT = 8.0
_LEAST_SHARE_UNLIKE = 0.25
_ANY_PAUSE = 1 << 62


@dataclass(frozen=True)
class Findings:
    periods: list[range]
    faults: np.ndarray
    outages: np.ndarray
    """Silences of all series."""
    lulls: np.ndarray
    """The gaps with which periods open. They are no faults, but a silence goes on over them."""

    def pieces(self, is_outage: np.ndarray) -> np.ndarray:
        """Of the episodes in each period, with just these of the outages."""
        whole = episodes.concat([self.faults, self.outages[is_outage]])
        return episodes.concat([*(_within(whole, period) for period in self.periods), self.lulls])


def check(periods: list[range], first_region: int, stretch: ViewStretch, crew: Crew) -> Findings:
    """One measure, whose series are the regions from `first_region` on."""
    sheet = crew.load(stretch, _BLOCK)
    examiner = _Examiner(crew.shelf, sheet, periods, stretch.positions.stop - sheet.first)
    bands, summaries = zip(*crew.map(examiner, crew.cut(sheet.series, sheet.cells)), strict=True)
    whole = _Examined.concat(list(bands))
    blocks = crew.cut(sheet.cells // _BLOCK, 4 * sheet.series)
    unlike = _unlike_for_long(crew.map(partial(_unlike, list(summaries)), blocks), whole.blocks)
    spikes = _outside(symptoms.spikes(whole.peaks), unlike, sheet.series)
    faults = [symptoms.silent(whole.gaps), symptoms.stuck(whole.flat_runs), spikes, unlike]
    anyone = sheet.heard[None, : examiner.stop]
    outages = symptoms.silent(symptoms.gaps(anyone, np.arange(examiner.stop + 1)))
    heard = np.flatnonzero(whole.blocks)
    lulls = (whole.lulls, first_region), (examiner.lulls(anyone), 0)
    return Findings(
        periods,
        _placed(episodes.concat(faults), first_region, sheet.first),
        # The total of one series is that series.
        _placed(outages, first_region + heard[0] if len(heard) == 1 else 0, sheet.first),
        episodes.concat(_lull_pieces(until, periods, region) for until, region in lulls),
    )


@dataclass(frozen=True)
class _Examined:
    """What is kept of consecutive series."""

    gaps: Symptoms
    flat_runs: Symptoms
    peaks: Symptoms
    lulls: np.ndarray
    """(periods, series): the position of the first reading, or else of the period's end."""
    blocks: np.ndarray
    """How many blocks each was heard in."""

    @classmethod
    def concat(cls, parts: list["_Examined"]) -> "_Examined":
        return cls(
            Symptoms.concat([part.gaps for part in parts]),
            Symptoms.concat([part.flat_runs for part in parts]),
            Symptoms.concat([part.peaks for part in parts]),
            np.hstack([part.lulls for part in parts]),
            np.hstack([part.blocks for part in parts]),
        )


@dataclass(frozen=True, eq=False)
class _Examiner:
    shelf: Shelf
    sheet: Sheet
    periods: list[range]
    stop: int
    """Later cells are padding."""

    def __call__(self, band: slice) -> tuple[_Examined, Part]:
        values = gather(self.sheet.parts, band)
        # A series' gap counts only the cells in which another reported.
        clock = np.append(0, np.cumsum(self.sheet.heard))
        found, summaries = [], []
        for rows in strips(len(values), 4 * values.shape[1]):
            own = values[rows]
            heard = np.isfinite(own)
            summaries.append(summary := _summarise(own, heard))
            gaps = symptoms.gaps(heard[:, : self.stop], clock)
            others = symptoms.flat_runs(own, heard), symptoms.peaks(own, heard)
            blocks = (~np.isnan(summary[1])).sum(axis=1)
            found.append(_Examined(gaps, *others, self.lulls(heard), blocks))
        summary = np.concatenate(summaries, axis=1).transpose(2, 0, 1)
        return _Examined.concat(found), self.shelf.put(summary)

    def lulls(self, heard: np.ndarray) -> np.ndarray:
        first, found = self.sheet.first, []
        for period in self.periods:
            own = heard[:, period.start - first : period.stop - first]
            found.append(np.where(own.any(axis=1), period.start + own.argmax(axis=1), period.stop))
        return np.array(found)


def _summarise(values: np.ndarray, heard: np.ndarray) -> np.ndarray:
    """(4, series, blocks): the mean, the range, and the places of the first and last reading."""
    blocks = in_blocks(heard, _BLOCK)
    counts = by_blocks(np.add, heard.view(np.int8), _BLOCK)
    means = in_blocks(np.where(heard, values, 0), _BLOCK).sum(axis=-1) / counts
    ranges = by_blocks(np.fmax, values, _BLOCK) - by_blocks(np.fmin, values, _BLOCK)
    last = _BLOCK - 1 - blocks[..., ::-1].argmax(axis=-1)
    return np.stack([means, ranges, blocks.argmax(axis=-1), last])


def _unlike(summaries: list[Part], blocks: slice) -> tuple[np.ndarray, np.ndarray]:
    """Series whose mean in any of these blocks is far from the others', and in how many."""
    means, ranges, first, last = gather(summaries, blocks).transpose(1, 0, 2)
    peers = SortedRows(means)
    centre = peers.median
    distance = np.abs(means - centre[:, None])
    # Peers that agree closely still move about within a block.
    spread = np.maximum(median(distance) / MAD_PER_SIGMA, median(ranges) / 4)
    # Even in a small group, two that are wrong alike must not excuse each other.
    tenth = np.maximum(peers.count // 10, np.clip(peers.count // 5, 1, 2))
    spread = np.maximum(spread, (peers.highest(tenth) - peers.lowest(tenth)) / 2.56)
    score = ratio(distance, np.maximum(spread, ROUNDING * np.abs(centre))[:, None])
    has_peers = peers.count > symptoms.LEAST_PEERS
    block, series = at = np.nonzero((score > _UNLIKE_AT) & has_peers[:, None])
    start = (blocks.start + block) * _BLOCK
    columns = {"first": start + first[at], "last": start + last[at], "score": score[at]}
    found = episodes_of(
        series, kind=UNLIKE_PEERS, value=means[at], expected=centre[block], **columns
    )
    return episodes.join([found], _ANY_PAUSE), np.unique(series, return_counts=True)[1]


def _unlike_for_long(parts: list[tuple[np.ndarray, np.ndarray]], heard: np.ndarray) -> np.ndarray:
    """Those that are unlike the others in many of the blocks in which they were `heard`."""
    unlike = np.zeros(len(heard))
    for rows, blocks in parts:
        unlike[rows["region"]] += blocks
    found = episodes.join((rows for rows, _ in parts), _ANY_PAUSE)
    return found[(unlike >= _LEAST_SHARE_UNLIKE * heard)[found["region"]]]


def _outside(spikes: np.ndarray, unlike: np.ndarray, series: int) -> np.ndarray:
    """A series that is wrong altogether is not also reported for each of its spikes."""
    first, last = np.zeros(series, np.int64), np.full(series, np.iinfo(np.int64).min)
    first[unlike["region"]], last[unlike["region"]] = unlike["first"], unlike["last"]
    region = spikes["region"]
    return spikes[(spikes["first"] < first[region]) | (spikes["first"] > last[region])]


def _placed(found: np.ndarray, first_region: int, first_cell: int) -> np.ndarray:
    for name, offset in (("region", first_region), ("first", first_cell), ("last", first_cell)):
        found[name] += offset
    return found


def _lull_pieces(until: np.ndarray, periods: list[range], first_region: int) -> np.ndarray:
    starts = np.array([period.start for period in periods])
    period, series = at = np.nonzero(until > starts[:, None])
    ends = {"first": starts[period], "last": until[at] - 1}
    unscored = dict.fromkeys(("score", "value", "expected"), np.nan)
    return episodes_of(first_region + series, kind=SILENT, **ends, **unscored)


def _within(found: np.ndarray, period: range) -> np.ndarray:
    found = found[(found["first"] < period.stop) & (found["last"] >= period.start)]
    # It was for earlier periods to judge a silence that began so long ago.
    found = found[(found["kind"] != SILENT) | (found["first"] > period.start - PERIOD)]
    found["first"] = np.maximum(found["first"], period.start)
    found["last"] = np.minimum(found["last"], period.stop - 1)
    return found
