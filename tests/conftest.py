import os
import shutil
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets, which is no part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        _lacking("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def chromium():
    return _program("chromium", "chromium-browser", "google-chrome")


@pytest.fixture(scope="session")
def prometheus():
    return _program("prometheus")


def _program(*names):
    return next(filter(None, map(shutil.which, names)), None) or _lacking(f"no {names[0]} on PATH")


def _lacking(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture
def new_cube(tmp_path):
    """Makes cubes that are closed after the test; by default of sensors, every minute."""
    import streamcube as sc

    with ExitStack() as cubes:
        numbers = count()

        def create(levels=("sensor",), unit="1min", **options):
            path = tmp_path / f"{next(numbers)}.cube"
            return cubes.enter_context(sc.create(path, levels=levels, unit=unit, **options))

        yield create


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes a few hundred readings span many files and tasks, as millions would."""
    monkeypatch.setattr("streamcube.cube.store.chunks.CHUNK_ROWS", 48)
    monkeypatch.setattr("streamcube.cube.store.trees.MOST_DENSE_CELLS", 256)
