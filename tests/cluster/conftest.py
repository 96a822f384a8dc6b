import pytest

from streamcube.cluster.chores import Agenda
from streamcube.cluster.runner import Runner


@pytest.fixture
def run_due():
    """Does what a service would find due at one look, in turn. Returns the warnings."""

    def run(cube):
        chores, workers = Agenda(cube._engine).due(), cube._engine.workers
        return [warning for chore in chores for warning in chore.work(Runner(workers))]

    return run
