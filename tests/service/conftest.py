import shlex

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import streamcube as sc
from streamcube.service.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command line in an empty folder, and checks its exit code."""
    monkeypatch.chdir(tmp_path)

    def run(line, *words, code=0, stdin=None):
        arguments = [*shlex.split(line), *map(str, words)]
        result = CliRunner().invoke(main, arguments, input=stdin, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture
def building(tmp_path):
    """b.cube in the folder of `cli`: six rooms for ten hours, with gaps and an empty half hour."""
    random = np.random.default_rng(0)
    times = pd.date_range("2024-03-01", periods=600, freq="1min").delete(slice(90, 120))
    members = [times, ["4", "5"], ["a", "b", "c"]]
    index = pd.MultiIndex.from_product(members, names=["time", "floor", "room"])
    rows = index.to_frame(index=False).sample(frac=0.9, random_state=0)
    rows["wing"] = np.where(rows["room"] == "a", "east", "west")
    rows["heat"] = random.normal(20, 3, len(rows))
    rows["co2"] = random.normal(500, 50, len(rows))
    settings = {"levels": ["floor", "room"], "attributes": ["wing"], "unit": "1min"}
    with sc.create(tmp_path / "b.cube", timezone="Europe/Berlin", **settings) as cube:
        cube.ingest(rows)
        yield cube
