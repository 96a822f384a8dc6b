import pytest

from streamcube.cluster.runner import Runner
from streamcube.cluster.work_queue import WorkQueue


@pytest.fixture
def run_due():
    """Does what a service would find due at one look, in turn. Returns the warnings."""

    def run(cube):
        items, workers = WorkQueue(cube._engine).due(), cube._engine.workers
        return [warning for item in items for warning in item.work(Runner(workers))]

    return run
