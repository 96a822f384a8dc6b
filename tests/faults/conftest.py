import multiprocessing
import os
from contextlib import ExitStack
from multiprocessing import forkserver
from pathlib import Path

import pytest
from faults.children import Child


@pytest.fixture(scope="session")
def warm_processes():
    """Children fork from a process that has loaded the kernels, and runs no Dask threads."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", "faults.warm"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
        forkserver.ensure_running()
    return context


@pytest.fixture
def start(warm_processes):
    """Runs `function(tell, *arguments)` in a process that ends with the test at the latest."""
    with ExitStack() as children:

        def start(function, *arguments):
            child = Child(warm_processes, function, arguments)
            children.callback(child.kill)
            return child

        yield start
