"""The manual's links lead somewhere, and its Python examples run."""

import re
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamcube as sc
from streamcube.service.server.running import serving
from streamcube.service.server.settings import Settings

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
SERVICE = '"http://127.0.0.1:8750", token="..."'
RUN_ELSEWHERE = {"walkthrough.md", "extending.md"}  # in service/test_report.py and extending/
LEVELS = {"cooccurrence.md": ["rack", "room"]}
ROOMS = pd.DataFrame({"floor": list("44455"), "room": ["413", "415", "417", "510", "511"]})


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


def readings():
    """Ten hours in which the rooms warm and cool together, and CO2 follows ten minutes later."""
    random = np.random.default_rng(0)
    times = pd.date_range("2024-03-01", periods=600, freq="1min")
    rows = ROOMS.merge(pd.DataFrame({"time": times}), how="cross")
    walk = np.tile(random.normal(0, 0.1, len(times)).cumsum(), len(ROOMS))
    return rows.assign(
        temperature=21 + walk + random.normal(0, 0.01, len(rows)),
        co2=500 + 30 * np.roll(walk, 10) + random.normal(0, 0.3, len(rows)),
    )


@pytest.fixture
def files(tmp_path, monkeypatch):
    """The files that the examples name, in the current folder."""
    monkeypatch.chdir(tmp_path)
    rows = readings()
    rows.to_csv("readings.csv", index=False)
    Path("logs").mkdir()
    rows.loc[rows.room == "413", ["time", "co2"]].to_csv("logs/413.csv.gz", index=False)
    Path("speeds.csv").write_text("north,south\n61.5,58\n60,59.5\n")
    Path("sunspots.csv").write_text("Year,Month,Day,Spots\n1818,1,7,-1\n1818,1,8,65\n")
    passes = [
        f"2024-03-01 08:{10 * crossing:02}:{second},c{crossing},{plate}\n"
        for crossing in range(5)
        for second, plate in ((10, "AB1"), (30, "CD2"))
    ]
    Path("cameras.csv").write_text("time,crossing,plate\n" + "".join(passes))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page) and page.name not in {*RUN_ELSEWHERE, "ingest.md"}],
    ids=lambda page: page.name,
)
def test_a_page_s_examples_run_in_turn(page, files, new_cube):
    code, names = "\n".join(examples(page)), {"sc": sc}
    assert "://" not in code.replace(SERVICE, ""), "An example may reach only this test's service."
    with ExitStack() as stack:
        if "sc.create(" not in code:
            names["cube"] = cube = new_cube(LEVELS.get(page.name, ["floor", "room"]))
            cube.ingest(readings().rename(columns={"floor": cube.info()["levels"][0]}))
        if SERVICE in code:
            url = stack.enter_context(serving(cube, Settings(port=0, token="secret")))
            code = code.replace(SERVICE, f"{url!r}, token='secret'")
        exec(code, names)
        with names["cube"] as cube:
            assert set(cube.jobs().status) == {"finished"}
            for table in re.findall(r'\.(?:schedule|materialize)\(\s*"(\w+)"', code):
                assert len(cube.sql(f"from {table}")), f"{table} is empty"


@pytest.mark.parametrize("line", "".join(examples(ROOT / "docs" / "ingest.md")).splitlines())
def test_each_way_to_ingest_reads_its_file(line, files, new_cube):
    levels = [name for name in ("sensor", "star") if f'"{name}"' in line] or ["floor", "room"]
    report = eval(line, {"cube": new_cube(levels), "rooms": ROOMS})
    assert report.accepted > 0 == report.rejected


def test_the_examples_of_extensions_are_those_that_the_tests_run():
    files = (ROOT / "tests" / "extending").glob("example_*.py")
    assert sorted(examples(ROOT / "docs" / "extending.md")) == sorted(map(Path.read_text, files))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, heading in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        text = (page.parent / target if target else page).read_text(errors="replace")
        headings = [re.sub(r"[^\w -]", "", h).lower() for h in re.findall(r"(?m)^#+ (.*)", text)]
        assert not heading or heading in [h.replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert all(f"({page.relative_to(ROOT)})" in PAGES[0].read_text() for page in PAGES[1:])
