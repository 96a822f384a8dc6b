"""A file format that is declared in one file is read wherever files are."""

import gzip
import zipfile

import httpx
import pytest

import streamcube as sc
from streamcube.service.server.running import serving
from streamcube.service.server.settings import Settings

START = '<?xml version="1.0"?>\n<gpx xmlns="http://www.topografix.com/GPX/1/1">'
HEIGHTS = {"north": 100, "south": 500}
MINUTES = range(10)


def track(name):
    points = "".join(
        f'<trkpt lat="47.{minute}" lon="8.{minute}"><ele>{HEIGHTS[name] + minute}</ele>'
        f"<time>2024-03-01T10:0{minute}:00Z</time></trkpt>"
        for minute in MINUTES
    )
    return f"<trk><name>{name}</name><trkseg>{points}</trkseg></trk>"


def elevations(cube):
    rows = cube.sql("select track, minute(time), value from readings where measure = 'elevation'")
    return sorted(rows.itertuples(index=False, name=None))


EXPECTED = [(name, minute, HEIGHTS[name] + minute) for name in HEIGHTS for minute in MINUTES]


@pytest.fixture
def tracks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "tracks.gpx"
    path.write_text(START + "".join(map(track, HEIGHTS)) + "</gpx>")
    return path


@pytest.fixture
def gpx(drop_in):
    drop_in("example_format")


def test_without_the_declaration_the_file_is_refused(tracks, new_cube):
    with pytest.raises(sc.StreamCubeError, match="XML or HTML"):
        new_cube(["track"]).ingest(tracks)


def test_ingest_reads_it_plain_or_packed_under_any_name(gpx, tracks, tmp_path, new_cube):
    (tmp_path / "packed").write_bytes(gzip.compress(tracks.read_bytes()))
    with zipfile.ZipFile("all.zip", "w") as archive:
        archive.write(tracks, "march/a.txt")
    for path in (tracks, "packed", "all.zip"):
        cube = new_cube(["track"])
        assert cube.ingest(path).accepted == 60
        assert elevations(cube) == EXPECTED


def test_damage_is_explained(gpx, tracks, new_cube):
    tracks.write_text(tracks.read_text()[:-20])
    with pytest.raises(sc.StreamCubeError, match="as GPX; is it complete"):
        new_cube(["track"]).ingest(tracks)


def test_it_can_be_uploaded(gpx, tracks, new_cube):
    with serving(cube := new_cube(["track"]), Settings(port=0)) as url:
        httpx.post(f"{url}/api/v1/ingest", content=tracks.read_bytes()).raise_for_status()
        assert elevations(cube) == EXPECTED


def test_the_command_line_lists_it_and_loads_it(gpx, tracks, command_line):
    assert "GPX: .gpx" in command_line("ingest", "--formats")
    command_line("create", "a.cube", "--levels", "track", "--unit", "1min")
    command_line("ingest", "a.cube", tracks)
    with sc.open("a.cube") as cube:
        assert elevations(cube) == EXPECTED


def test_analyze_finds_its_levels(gpx, tracks, command_line):
    assert "A series is identified by track." in command_line("analyze", tracks)
    with sc.open("tracks.cube") as cube:
        assert elevations(cube) == EXPECTED
