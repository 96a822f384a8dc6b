"""A task's memory follows the size of a chunk, and not that of the cube."""

import tracemalloc

import pytest

from support import regular

CHUNK_ROWS = 1 << 14
WORK = {
    "ingest": lambda cube, frame: cube.ingest(frame.assign(value=frame.value + 1)),
    "exact": lambda cube, _: cube["value"].rollup(by="rack", window="1d").to_pandas(),
    "percentile": lambda cube, _: cube["value"].rollup(by=[], window="1h", agg="p90").to_pandas(),
    "approximate": lambda cube, _: cube["value"].rollup(by=[], window="1d", accuracy=2).to_pandas(),
    "table": lambda cube, _: cube["value"].diff().materialize("changes"),
}


@pytest.fixture
def peaks(monkeypatch):
    """Runs each task in place, and lists the most that NumPy and Python held in it."""
    found = []

    def measured(task):
        tracemalloc.start()
        try:
            return task()
        finally:
            found.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()

    monkeypatch.setattr("streamcube.cube.store.chunks.CHUNK_ROWS", CHUNK_ROWS)
    # The other fixed budgets shrink with the chunks, or these cubes would not yet fill them.
    monkeypatch.setattr("streamcube.cube.views.approximation._CELLS_AT_ONCE", CHUNK_ROWS // 32)
    monkeypatch.setattr("streamcube.cube.store.cache.DECODED._most_bytes", 0)
    monkeypatch.setattr(
        "streamcube.cluster.runner.Runner.run", lambda _, tasks, *a, **k: list(map(measured, tasks))
    )
    return found


def test_ten_times_the_readings_take_no_larger_tasks(new_cube, peaks):
    def largest(ticks):
        cube, frame, most = new_cube(["rack", "sensor"]), regular(64, ticks), {}
        cube.ingest(frame)
        for name, work in WORK.items():
            peaks.clear()
            work(cube, frame)
            most[name] = max(peaks)
        return most

    largest(600)  # loads the kernels
    small, large = largest(600), largest(6000)
    for name in WORK:
        assert large[name] < 2 * small[name], (name, small, large)
