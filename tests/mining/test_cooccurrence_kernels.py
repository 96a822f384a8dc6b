"""The miners against a brute force, on small logs whose whole-number times often hit the bounds."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path
from time import sleep

import numba
import numpy as np
import pyarrow as pa
import pytest

from naive import cooccurrence as naive
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.events.plan import EventPiece, pieces_within
from streamcube.cube.executor import InPlace
from streamcube.cube.store.events import Events
from streamcube.cube.store.files import SCRATCH, Workspace
from streamcube.cube.store.folder import Folder
from streamcube.cube.timeline.spans import Span
from streamcube.mining.cooccurrence import dfcp, miner, neighbours, search, shards, shuffle
from streamcube.mining.cooccurrence.index import build_index
from streamcube.mining.cooccurrence.miner import PatternMiner
from streamcube.mining.cooccurrence.segments import Ranks
from streamcube.mining.cooccurrence.spec import ALL, NEVER, CooccurrenceSpec, Limits

ASKED = [(None, "closed"), (None, "maximal"), (None, "all"), (2, "closed"), (3, "closed")]
COLUMNS = pa.schema(
    [
        ("items", pa.list_(pa.string())),
        *((name, pa.int64()) for name in ("size", "support", "repeats")),
        ("streams", pa.list_(pa.string())),
        *((name, pa.int64()) for name in ("start_time", "end_time")),
    ]
)


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    for module in (neighbours, search):
        monkeypatch.setattr(module, "worth_compiling", lambda *_: True)


def random_case(seed):
    """Noise, passes of one group with missed reads, and sometimes a burst in one stream."""
    random = np.random.default_rng(seed)
    items, streams = list("abcdef"[: random.integers(3, 7)]), list("PQRST"[: random.integers(2, 6)])
    length, spread = random.choice([6, 25, 70]), random.integers(1, 6)
    events = [
        (random.integers(length), random.choice(streams), random.choice(items))
        for _ in range(random.integers(1, 25))
    ]
    for _ in range(random.integers(9)):
        start, stream = random.integers(length), random.choice(streams)
        events += [
            (start + random.integers(spread), stream, i) for i in items if random.random() < 0.8
        ]
    if seed % 5 == 0:
        events += [(time, "P", items[0]) for time in range(length)]
    events = sorted({(int(time) - 9, str(stream), str(item)) for time, stream, item in events})
    return events, int(random.integers(6)), int(random.integers(1, 22)), int(random.integers(1, 5))


def coded(events):
    time, stream, item = zip(*events, strict=True)
    return Events.from_arrow(pa.table({"time": time, "stream": stream, "item": item}))


def mine(events, *rules, since=NEVER, **options):
    miner = PatternMiner(CooccurrenceSpec(None, *rules, **options), COLUMNS, InPlace(), None)
    return miner.mine([EventPiece.of(coded(events))], since).rows.to_pylist()


def counts(rows):
    found = {tuple(row["items"]): (row["support"], row["repeats"]) for row in rows}
    assert len(found) == len(rows)
    return found


def check_witness(row, events, within, period):
    seen = naive.occurrences(events, row["items"], within)
    assert row["end_time"] - row["start_time"] <= period
    assert sorted(naive.streams_in(seen, row["start_time"], row["end_time"])) == row["streams"]
    assert len(row["streams"]) == row["support"]
    assert len(naive.streams_in(seen, row["start_time"] + 1, row["end_time"])) < row["support"]
    assert len(naive.streams_in(seen, row["start_time"], row["end_time"] - 1)) < row["support"]


@pytest.mark.parametrize("seed", range(80))
def test_every_method_against_the_definition(seed):
    events, within, period, min_streams = random_case(seed)
    for size, keep in ASKED:
        rules = within, period, min_streams, size, keep
        exact = mine(events, *rules)
        assert counts(exact) == naive.patterns(events, *rules)
        assert [row["repeats"] for row in exact] == sorted(r["repeats"] for r in exact)[::-1]
        assert mine(events, *rules, method="dfcp") == exact
        assert mine(events, *rules, method="mdfcp", epsilon=2, lam=0.0) == exact
        assert all(row in exact for row in mine(events, *rules, method="mdfcp", epsilon=1, lam=1.0))
        for row in exact if keep == "all" else []:
            check_witness(row, events, within, period)


@pytest.mark.parametrize("seed", range(300, 360))
def test_the_index_holds_and_drops_what_the_papers_does(seed, monkeypatch, tmp_path):
    """In one task, and in shards, which number the names otherwise."""
    events, within, period, min_streams = random_case(seed)
    period, pieces, workspace = period * (1 + seed % 4), [EventPiece.of(coded(events))], None
    if seed % 6 == 0:
        monkeypatch.setattr(miner, "EVENTS_PER_PART", 5)
        monkeypatch.setattr(miner, "CANDIDATES_PER_EVENT", 4)
        monkeypatch.setattr(shards, "EVENTS_PER_SHARD", 16)
        monkeypatch.setattr(shuffle, "_ALIGNMENT", 8)
        (tmp_path / SCRATCH).mkdir()
        workspace = Workspace(Folder(tmp_path), "job")
    for size, epsilon, lam in [(3, None, None), (2, 1, 1), (3, 2, 0.5), (2, 2, 1), (4, 3, 1 / 3)]:
        rules = min(within, period), period, min_streams, size
        options = {"method": "mdfcp" if lam else "dfcp", "epsilon": epsilon, "lam": lam}
        spec = CooccurrenceSpec(None, *rules, **options)
        mined = PatternMiner(spec, COLUMNS, InPlace(), workspace).mine(pieces)
        found = set(counts(mined.rows.to_pylist())), mined.stats["peak_entries"]
        assert found == naive.dfcp(events, *rules, epsilon, lam)


@pytest.mark.parametrize("seed", range(100, 140))
def test_each_period_against_the_definition(seed):
    events, within, period, min_streams = random_case(seed)
    for size, keep in ASKED[:3]:
        rules, found = (within, period, min_streams, size, keep), {}
        for start in {time // period * period for time, _, _ in events}:
            near = [event for event in events if start - period <= event[0] < start + period]
            rows = mine(near, *rules, since=start)
            assert mine(near, *rules, since=start, method="dfcp") == rows
            assert all(start <= row["end_time"] < start + period for row in rows)
            found |= {(start, items): facts for items, facts in counts(rows).items()}
        assert found == naive.patterns_by_period(events, *rules)
        for row in mine(events, *rules):
            assert (
                found[row["end_time"] // period * period, tuple(row["items"])][0] == row["support"]
            )


@pytest.mark.parametrize("seed", range(200, 220))
def test_shards_against_the_definition(seed, monkeypatch, tmp_path):
    monkeypatch.setattr(miner, "EVENTS_PER_PART", 1 if seed % 5 == 0 else 20)
    monkeypatch.setattr(shards, "EVENTS_PER_SHARD", 16)
    (tmp_path / SCRATCH).mkdir()
    events, *rules = random_case(seed)
    whole = EventPiece.of(coded(events))
    pieces = [p for t in range(-9, 80, 7) for p in pieces_within([whole], Span(t, t + 7))]
    shared = PatternMiner(
        CooccurrenceSpec(None, *rules), COLUMNS, InPlace(), Workspace(Folder(tmp_path), "job")
    )
    mined = shared.mine(pieces)
    assert counts(mined.rows.to_pylist()) == naive.patterns(events, *rules)
    assert mined.rows.to_pylist() == mine(events, *rules)
    assert mined.stats == {"events": len(events)}
    assert not list((tmp_path / SCRATCH).iterdir())


class Repeating(InPlace):
    """Runs all earlier tasks again beside each round's, as Dask may if it has lost a worker."""

    def __init__(self):
        self.earlier = []

    def run(self, tasks, label, **_):
        with ThreadPoolExecutor(3) as threads:
            again = [threads.submit(task) for task in [*self.earlier, *tasks]]
            results = [task() for task in tasks]
        assert all(isinstance(own.exception(), FileNotFoundError | None) for own in again)
        self.earlier += tasks
        return results


@pytest.mark.parametrize("seed", range(200, 204))
def test_tasks_may_run_again_and_no_two_have_a_file_open_to_write(seed, monkeypatch, tmp_path):
    writing, open_file = set(), Path.open

    @contextmanager
    def alone(path, *arguments, **options):
        assert path not in writing
        with open_file(path, *arguments, **options) as file:
            writing.add(path)
            sleep(0.001)
            yield file
        writing.remove(path)

    (tmp_path / SCRATCH).mkdir()
    events, *rules = random_case(seed)
    expected, workspace = mine(events, *rules), Workspace(Folder(tmp_path), "job")
    monkeypatch.setattr(miner, "EVENTS_PER_PART", 4)
    monkeypatch.setattr(shards, "EVENTS_PER_SHARD", 16)
    monkeypatch.setattr(Path, "open", alone)
    shared = PatternMiner(CooccurrenceSpec(None, *rules), COLUMNS, Repeating(), workspace)
    assert shared.mine([EventPiece.of(coded(events))]).rows.to_pylist() == expected
    assert not list((tmp_path / SCRATCH).iterdir())


@pytest.mark.parametrize("work", [10**9, 300])
def test_a_search_without_the_compiler_is_the_same_even_if_it_gives_up(monkeypatch, work):
    cases = [(*random_case(seed), *asked) for seed in range(12) for asked in ASKED]
    expected = [mine(*case) for case in cases]
    monkeypatch.setattr(search, "_MOST_WORK_UNCOMPILED", work)
    for module in (neighbours, search):
        monkeypatch.setattr(module, "worth_compiling", lambda *_: numba.config.DISABLE_JIT)
    assert [mine(*case) for case in cases] == expected


@pytest.mark.parametrize("method", ["exact", "dfcp"])
def test_shards_of_a_selection_that_leaves_most_names_unused(method, monkeypatch, tmp_path):
    monkeypatch.setattr(miner, "EVENTS_PER_PART", 5)
    monkeypatch.setattr(shuffle, "_ALIGNMENT", 1)
    (tmp_path / SCRATCH).mkdir()
    early = [(0, f"s{n}", f"i{n}") for n in range(300)]
    late = [(100, f"s{n}", item) for n in range(0, 300, 30) for item in "ab"]
    piece = EventPiece(Span(100, 101), len(late), coded(early + late).within)
    spec = CooccurrenceSpec(None, 1, 5, 2, method=method)
    shared = PatternMiner(spec, COLUMNS, InPlace(), Workspace(Folder(tmp_path), "job"))
    assert shared.mine([piece]).rows.to_pylist() == mine(late, 1, 5, 2) != []
    nothing = EventPiece(Span(50, 51), 1, coded(early + late).within)
    assert not shared.mine([nothing]).rows


def crowded_log(seed):
    random = np.random.default_rng(seed)
    columns = (random.integers(most, size=6000).tolist() for most in (4000, 8, 40))
    return sorted(
        {(time, f"s{stream}", f"i{item}") for time, stream, item in zip(*columns, strict=True)}
    )


@pytest.mark.parametrize("seed", range(3))
def test_partitions_and_an_index_that_expires_change_nothing(seed):
    events = coded(crowded_log(seed))
    index = build_index(events, 30)
    rules = Limits(30, 300, 2, 3, ALL, 10**6, 10**6)
    firsts = np.arange(len(index.offsets) - 1)
    whole = search.search(index, rules, firsts)
    expected = sorted(sorted(row) for row in whole.items.reshape(-1, 3).tolist())
    assert len(expected) > 100
    parts = [search.search(index, rules, firsts[n::3]).items.reshape(-1, 3) for n in range(3)]
    assert sorted(sorted(row) for row in np.concatenate(parts).tolist()) == expected
    ranks = Ranks(shuffle.ranks_of(events.items), shuffle.ranks_of(events.streams))
    never = dfcp.PCondition(0, 0.0)
    _, sets, candidates, peak = dfcp.replay(index, ranks, rules, never, firsts)
    assert sorted(np.sort(np.reshape(sets, (-1, 3))).tolist()) == expected
    assert 2 * peak < candidates <= dfcp.count_candidates(index, rules)


@pytest.mark.parametrize("seed", range(8))
def test_projections_of_a_sparse_crowd_change_nothing(seed):
    """Chance gives a set more candidates than its windows hold events. DFCP never projects."""
    random = np.random.default_rng(seed)
    columns = (random.integers(most, size=1500).tolist() for most in (600, 6, 40))
    events = sorted({(t, f"s{s}", f"i{i}") for t, s, i in zip(*columns, strict=True)})
    for size, keep in ASKED:
        rules, since = (5, 600 >> seed % 3, 3, size, keep), 300 if seed % 2 else NEVER
        assert mine(events, *rules, since=since) == mine(events, *rules, since=since, method="dfcp")


def test_a_unit_that_outgrows_its_room_gives_the_same():
    """Item 0 is first in about 60,000 candidates, of which a period holds 20,000."""
    events = [
        (100 * visit, f"s{visit % 7}", f"i{item:03}")
        for visit in range(12)
        for item in [0, *np.random.default_rng(visit).choice(range(1, 900), 100, replace=False)]
    ]
    rules = 1, 300, 2, 3
    assert mine(events, *rules, method="dfcp") == mine(events, *rules) != []


@pytest.mark.parametrize(("size", "sets"), [(139, 140), (140, 1), (10**12, 0)])
def test_dfcp_at_a_size_near_that_of_the_segments(size, sets):
    events = [(0, stream, f"i{item:03}") for stream in "PQ" for item in range(140)]
    assert len(mine(events, 1, 1, 2, size, method="dfcp")) == sets


def test_a_unit_that_would_not_fit_is_refused():
    crush = [(1, "Q", f"i{item}") for item in range(120)]
    with pytest.raises(StreamCubeError, match="too many candidates of size 6"):
        mine([(0, "P", "a"), *crush, (2, "Q", "a")], 1, 1, 2, 6, method="dfcp")


def test_a_unit_is_refused_as_soon_as_it_passes_the_limit(monkeypatch):
    """Item a has an entry of 6 cells in each of 50 streams."""
    events = [(0, f"s{stream}", item) for stream in range(50) for item in "ab"]
    monkeypatch.setattr(dfcp, "replay", getattr(dfcp.replay, "py_func", dfcp.replay))
    monkeypatch.setattr(dfcp, "_MOST_CELLS", 6 * 49)
    with np.errstate(over="ignore"), pytest.raises(StreamCubeError, match="too many candidates"):
        mine(events, 1, 1, 50, 2, method="dfcp")


def test_more_neighbours_than_one_batch_holds():
    events = [(0, stream, f"i{item:03}") for stream in "PQ" for item in range(140)]
    pairs = mine(events, 1, 1, 2, 2)
    expected = combinations(sorted({item for _, _, item in events}), 2)
    assert [tuple(row["items"]) for row in pairs] == list(expected)


def test_the_p_condition_drops_bc_when_bd_arrives_at_the_fifth_stream():
    arrivals = ["AB1", "AC1", "AB2", "BC2", "BD3", "BD4", "AB4", "BD5"]

    def frequent(arrivals, **options):
        events = [(10 * n, text[2], item) for n, text in enumerate(arrivals) for item in text[:2]]
        return sorted("".join(row["items"]) for row in mine(events, 1, 1000, 3, 2, **options))

    lossy = {"method": "mdfcp", "epsilon": 3, "lam": 1 / 3}
    assert frequent(arrivals, **lossy) == ["AB", "BD"]
    # Two more streams would make BC frequent, were BC(2) still held.
    assert frequent([*arrivals, "BC6", "BC7"], method="dfcp") == ["AB", "BC", "BD"]
    assert frequent([*arrivals, "BC6", "BC7"], **lossy) == ["AB", "BD"]
    assert frequent([*arrivals[:-1], "BC6", "BC7"], **lossy) == ["AB", "BC"]
