"""Tags, patterns and units on the command line, in rule files, in plots and in the report."""

import json
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import hosts
import streamcube as sc
from hosts import LEVELS, MINUTE, ODD_DISK, START, load, raised
from streamcube.service.report import scope as scopes
from streamcube.service.report.page import Report
from streamcube.service.report.scope import Scope, Tuning
from streamcube.service.server.running import serving
from streamcube.service.server.settings import Settings

IDLE = 'node/web2{cpu="1",mode="idle"}'
RULES = """
[hot]
measures = { regex = "bu.*|di.*" }
steps = [
    { sel = { instance = ["db/1", { regex = 'web\\d' }], exclude = { mode = { regex = "u.+" } } } },
    { rollup = { over = "cpu", agg = "max" } },
]
where = "value > 40"
"""


def troubled():
    frame = raised(hosts.readings(300), "instance == 'web2' and cpu == '1'", 200, 210)
    return raised(frame, "kind == 'ssd' or instance == '' and measure == 'load'", 250, 260)


@pytest.fixture
def cube(tmp_path):
    with sc.create(tmp_path / "h.cube", levels=LEVELS, unit="1min") as cube:
        load(cube, troubled()).declare("disk", kind="amount", unit="$k<B>$")
        yield cube
    plt.close("all")


@pytest.fixture(params=["folder", "service"])
def place(request, cube):
    if request.param == "folder":
        yield cube.info()["path"]
    else:
        with serving(cube, Settings(port=0)) as url:
            yield url


def test_commands_take_tags_over_and_patterns(cli, cube, place):
    def series(flags):
        rows = json.loads(cli(f"query {place} --window 1d --format json {flags}").stdout)
        return [(row["measure"], row["series"]) for row in rows]

    assert series("busy --sel instance=web2,mode=idle --over cpu") == [
        ("busy", 'node/web2{mode="idle"}')
    ]
    assert series("--match 'measure=(l|d).{2,3}' --match 'instance=db.*'") == [
        ("disk", 'node/db\\/1{mount="/"}'),
        ("load", "node/db\\/1"),
    ]
    assert series("disk --match 'mount=.*,.*'") == [("disk", ODD_DISK)]
    assert series("disk --exclude-match 'mount=/.*'") == [("disk", "node/web1")]
    assert series("disk --match instance= --by mount") == [("disk", "\\/")]
    pairs = cli(
        f"correlate {place} busy --threshold 0 --same mode,instance --format csv --of", IDLE
    )
    assert len(pairs.stdout.splitlines()) <= 2 and "user" not in pairs.stdout
    assert "RE2" in cli(f"query {place} --match 'mode=(?!idle).*'", code=1).stderr
    assert "LABEL=REGEX" in cli(f"query {place} --match idle", code=2).stderr
    assert "not both" in cli(f"query {place} --by job --over cpu", code=1).stderr
    facts = cli(f"info {place}").stdout
    assert all(text in facts for text in ("cpu, kind, mode, mount", "amount: disk", "disk: $k<B>$"))
    assert "--all" in cli(f"delete {place} --match mode=idle --all", code=2).stderr
    assert cli(f"delete {place} --match 'kind=.+'").stdout == "300 readings deleted\n"


def test_a_rule_file_says_over_and_patterns(cli, place):
    Path("rules.toml").write_text(RULES)
    rows = json.loads(cli(f"rules try {place} rules.toml --format json").stdout)
    assert [row["series"] for row in rows] == ['node/web2{mode="idle"}', ODD_DISK]
    Path("rules.toml").write_text(RULES.replace('"u.+"', '"u("'))
    assert "'u('" in cli(f"rules add {place} rules.toml", code=1).stderr


def test_plots_keep_tagged_series_apart_and_show_units(place):
    with sc.open(place) as cube:
        busy, disk, _ = cube.plot()
        assert len(busy.get_yticks()) == 16 and len(disk.lines) == 6
        assert disk.get_title("left") == "disk ($k<B>$)"
        assert cube["disk"].rollup(agg="count").plot().get_title("left") == "disk"
        changes = cube["disk"].changes(slice(START + 250 * MINUTE, START + 260 * MINUTE)).plot()
        assert changes.texts[0].get_text().endswith(" $k<B>$")
        changes.figure.canvas.draw()
        assert cube["disk"].diff().to_xarray()["disk"].attrs == {"units": "$k<B>$"}
        html = cube._repr_html_()
        assert "cpu, kind, mode, mount" in html and "disk (amount, $k&lt;B&gt;$)" in html


def test_a_tag_gives_way_to_a_variable_of_its_name(tmp_path):
    with sc.create(tmp_path / "c.cube", levels=LEVELS, unit="1min") as cube:
        load(cube, hosts.readings(3).replace({"measure": {"busy": "cpu"}}))
        assert set(cube["cpu"].to_xarray().tag_cpu.values) == {"0", "1"}


@pytest.mark.parametrize("levels", [LEVELS, ["instance"], []])
@pytest.mark.parametrize("most", [1000, 12])
def test_the_report_names_tagged_series(tmp_path, monkeypatch, levels, most):
    monkeypatch.setattr(scopes, "MOST_PAIRED_SERIES", most)
    with sc.create(tmp_path / "c.cube", levels=levels, unit="1min") as cube:
        load(cube, troubled()).declare("disk", unit="<GB>")
        scope = Scope(cube, Tuning())
        report = Report(scope, "hosts")
        sections = {part.anchor: section for part, section in report.sections.items()}
        assert not any(section.summary.startswith("Skipped") for section in sections.values())
        assert len(scope.grid.columns) == 26 if most == 1000 else len(scope.grid.columns) <= most
        assert [row[:2] for row in sections["measures"].rows] == [
            ("busy", "16"),
            ("disk", "6"),
            ("load", "4"),
        ]
        (finding,) = (text for text in sections["unusual"].findings if 'kind="ssd"' in text)
        assert re.search(r"rose to [45]\d\S* <GB>, against a usual [12]\d\S* <GB>", finding)
        ssd = {"job": "node", "instance": "web1", "mount": hosts.ODD, "kind": "ssd"}
        whole = slice(scope.first, scope.last)
        line = scope.line("disk", hosts.name(ssd, levels), whole, scope.pace)
        assert line.tolist() == troubled().query("kind == 'ssd'").value.tolist()
        assert "<GB>" not in report.html("serve") and "&lt;GB&gt;" in report.html("serve")
