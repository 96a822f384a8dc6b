import ctypes
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import cftime
import netCDF4
import numpy as np
import pytest
import xarray as xr

import streamcube as sc
from streamcube.cube.errors import StreamCubeError
from streamcube.readers.errors import FileTooLarge
from streamcube.readers.files.isolation import ChildProcesses
from streamcube.readers.files.limits import at_most
from streamcube.readers.formats import netcdf_checks, netcdf_times

KINDS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4"]
HOURS = [f"2024-03-01 0{hour}:00:00" for hour in range(3)]


def add(file, name, kind, dimensions, values, **attributes):
    variable = file.createVariable(name, kind, dimensions, fill_value=attributes.pop("fill", None))
    variable.set_auto_maskandscale(False)
    variable.setncatts(attributes)
    variable[slice(len(values)) if dimensions else ...] = values


def stations(path, kind="NETCDF4"):
    with netCDF4.Dataset(path, "w", format=kind) as file:
        for name, size in {"time": None, "station": 2, "letters": 4, "ends": 2}.items():
            file.createDimension(name, size)
        grid = ("time", "station")
        add(
            file,
            "time",
            "f4",
            ("time",),
            np.arange(3) / 24,
            units="days since 2024-03-01",
            bounds="edges",
        )
        add(file, "edges", "f8", ("time", "ends"), np.zeros((3, 2)))
        names = np.array([list("007 "), list("roof")], "S1")
        add(file, "name", "S1", ("station", "letters"), names, cf_role="timeseries_id")
        add(file, "height", "f4", (), 3)
        add(file, "qc_temp", "i2", grid, np.zeros((3, 2)))
        packing = {"scale_factor": 0.5, "add_offset": 10.0, "valid_max": np.int16(100)}
        add(
            file,
            "temp",
            "i2",
            grid,
            [[0, 100], [-1, -2], [101, 4]],
            fill=-1,
            missing_value=np.int16(-2),
            **packing,
        )
        add(file, "rain", "f4", grid, [[1, 2]])
    return path


ROWS = [
    ("temp", "007", HOURS[0], 10),
    ("temp", "roof", HOURS[0], 60),
    ("temp", "roof", HOURS[2], 12),
    ("rain", "007", HOURS[0], 1),
    ("rain", "roof", HOURS[0], 2),
]


@pytest.mark.parametrize("kind", KINDS)
def test_the_conventions_are_applied(read, tmp_path, any_pieces, kind):
    path = stations(tmp_path / "data", kind)
    for level in ("station", "name"):
        with at_most(1 << 20):
            outcome = read(path, [level], zone="Asia/Tokyo")
        assert sorted(outcome.rows) == sorted(ROWS)
        assert outcome.rejected == {"outside the variable's valid range": 1}
    assert read(path, ["station"], measures="qc_temp").values == [0] * 6
    with pytest.raises(StreamCubeError, match="dimension 'station'"):
        read(path, labels={"room": "a"})


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_was_cut_short(read, write, tmp_path, monkeypatch, kind):
    # One process for all.
    monkeypatch.setattr(ChildProcesses, "call", partial(ChildProcesses.call, ChildProcesses()))
    content = stations(tmp_path / "whole", kind).read_bytes()
    for size in (len(content) - 1, *random.Random(0).sample(range(4, len(content)), 30)):
        with pytest.raises(StreamCubeError, match="is it complete"):
            read(write(content[:size]), ["station"])


def test_threads_take_turns(read, tmp_path):
    paths = [stations(tmp_path / str(n)) for n in range(4)]
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda path: read([path] * 4, ["station"]).rows, paths)
        assert list(found) == [ROWS * 4] * 4


@pytest.mark.parametrize(
    "layout",
    [
        ("station", [2, 1], {"sample_dimension": "obs"}),
        ("obs", [0, 0, 1], {"instance_dimension": "station"}),
    ],
)
def test_ragged_stations(read, tmp_path, layout):
    data = {
        "rows": layout,
        "id": ("station", ["a", "b"], {"cf_role": "timeseries_id"}),
        "time": ("obs", [0, 1, 0], {"units": "hours since 2024-03-01"}),
        "v": ("obs", [1.0, 2, 3]),
    }
    xr.Dataset(data).to_netcdf(tmp_path / "data")
    expected = [("v", "a", HOURS[0], 1), ("v", "a", HOURS[1], 2), ("v", "b", HOURS[0], 3)]
    assert read(tmp_path / "data", ["station"]).rows == expected


def test_a_file_for_one_moment(read, tmp_path):
    coordinates = {"time": np.datetime64("2024-03-01T01"), "room": ["a", "b"]}
    xr.Dataset({"v": ("room", [1.0, 2])}, coordinates).to_netcdf(tmp_path / "data")
    assert read(tmp_path / "data").rows == [("v", "a", HOURS[1], 1), ("v", "b", HOURS[1], 2)]


def test_a_saved_view_reads_back(read, tmp_path):
    with sc.create(tmp_path / "cube", levels=["station"], unit="1h", timezone="Asia/Tokyo") as cube:
        cube.ingest(stations(tmp_path / "data"))
        cube[["temp", "rain"]].to_xarray().to_netcdf(tmp_path / "view")
    assert sorted(read(tmp_path / "view", ["station"], zone="Asia/Tokyo").rows) == sorted(ROWS)


def test_groups_are_the_users_choice(read, tmp_path):
    with netCDF4.Dataset(tmp_path / "data", "w") as file:
        file.createDimension("time", 1)
        add(file, "time", "i4", ("time",), [0], units="hours since 2024-03-01")
        for value, name in enumerate("ab"):
            add(file.createGroup(name), "v", "f8", ("time",), [value])
    with pytest.raises(StreamCubeError, match="several groups"):
        read(tmp_path / "data")
    outcome = read(tmp_path / "data", sheet="*", labels=lambda path: {"room": path.name})
    assert outcome.rows == [("v", "a", HOURS[0], 0), ("v", "b", HOURS[0], 1)]


@pytest.mark.parametrize(
    ("units", "calendar", "count", "expected"),
    [
        ("seconds since 2019-01-01 06:00:00 0:00", "standard", 60, "2019-01-01T06:01"),
        ("Minutes since 1992-10-8 15:15:42.5 -6:00", "standard", 1, "1992-10-08T21:16:42.5"),
        ("ms since 2024-01-01T00:00:00+0530", "standard", 1, "2023-12-31T18:30:00.001"),
        ("hours since 1-1-1 00:00:0.0", "standard", 17067072.0, "1948-01-01"),
        (
            "nanoseconds since 2024-01-01 00:00:00.000000002",
            "standard",
            1001,
            "2024-01-01T00:00:00.000001003",
        ),
        ("days since 2024-01-01", "noleap", 59.5, "2024-03-01T12"),
        ("months since 1960-01-01", "360_day", 13, "1961-02-01"),
    ],
)
def test_units_of_time(units, calendar, count, expected):
    attributes = {"units": units, "calendar": calendar}
    assert netcdf_times.decoded(np.array([count]), np.array([False]), attributes) == np.datetime64(
        expected
    )


def test_times_agree_with_cftime():
    rng = random.Random(0)
    for _ in range(100):
        date = f"{rng.randint(1600, 2100)}-{rng.randint(1, 12)}-{rng.randint(1, 28)}"
        start = f"{date} 0{rng.randrange(9)}:30:00"
        units = f"{rng.choice(['seconds', 'minutes', 'hours', 'days'])} since {start}"
        counts = np.array([rng.randrange(10**5) / 4])
        found = netcdf_times.decoded(counts, np.array([False]), {"units": units})
        assert found == np.datetime64(cftime.num2date(counts[0], units).isoformat())


def test_a_file_that_declares_too_much(read, tmp_path):
    with netCDF4.Dataset(tmp_path / "data", "w") as file:
        file.createDimension("time", 10**9)
        file.createVariable("v", "f8", ("time",), zlib=True)
    with at_most(1 << 20), pytest.raises(FileTooLarge):
        read(tmp_path / "data")


@pytest.mark.parametrize("reference", ["link", "storage", "virtual"])
def test_an_upload_cannot_reach_another_file(read, tmp_path, reference):
    other, path = os.fsencode(stations(tmp_path / "other")), stations(tmp_path / "upload")
    hdf5, number = ctypes.CDLL(netCDF4._netCDF4.__file__), ctypes.c_int64

    def call(name, *arguments):
        function = getattr(hdf5, name)
        gives_handle = name in ("H5Fopen", "H5Pcreate", "H5Screate_simple", "H5Dcreate2")
        function.restype = number if gives_handle else ctypes.c_int
        result = function(*(number(each) if isinstance(each, int) else each for each in arguments))
        assert result >= 0
        return result

    file = call("H5Fopen", os.fsencode(path), 1, 0)
    if reference == "link":
        call("H5Lcreate_external", other, b"/rain", file, b"more", 0, 0)
    else:
        settings = call("H5Pcreate", number.in_dll(hdf5, "H5P_CLS_DATASET_CREATE_ID_g"))
        space = call("H5Screate_simple", 1, (number * 1)(3), None)
        if reference == "storage":
            call("H5Pset_external", settings, other, 0, 24)
        else:
            call("H5Pset_virtual", settings, space, other, b"/time", space)
        double = number.in_dll(hdf5, "H5T_NATIVE_DOUBLE_g")
        call("H5Dclose", call("H5Dcreate2", file, b"more", double, space, 0, settings, 0))
    call("H5Fclose", file)
    with at_most(1 << 20), pytest.raises(StreamCubeError, match="refers to other files"):
        read(path, ["station"])


@pytest.mark.parametrize("is_upload", [True, False])
def test_a_damaged_file_cannot_hang_the_reader(read, write, tmp_path, monkeypatch, is_upload):
    monkeypatch.setattr(netcdf_checks, "_PROBE_SECONDS", 1)
    content = bytearray(stations(tmp_path / "whole").read_bytes())
    first_object = content.index(b"GCOL") + 16
    # An object of no size in the heap of strings, from which the library never moves on.
    content[first_object : first_object + 16] = bytes(16)
    limit = at_most(1 << 20) if is_upload else nullcontext()
    with limit, pytest.raises(StreamCubeError, match=r"damaged\.nc as NetCDF"):
        read(write(bytes(content), "damaged.nc"), ["station"])


@pytest.mark.parametrize("python", [None, "absent", "without the library"])
def test_where_no_trial_can_start_only_uploads_are_refused(read, tmp_path, monkeypatch, python):
    path = stations(tmp_path / "whole")
    if python == "without the library":
        (tmp_path / "netCDF4.py").write_text("raise ImportError")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    else:
        monkeypatch.setattr(sys, "executable", python and str(tmp_path / python))
    assert read(path, ["station"]).rows
    with at_most(1 << 20), pytest.raises(StreamCubeError, match="cannot be checked"):
        read(path, ["station"])


def test_a_file_that_the_caller_has_open(read, tmp_path):
    coordinates = {"time": np.array(HOURS, "M8[s]"), "room": ["a", "b"]}
    xr.Dataset({"t": (("time", "room"), np.ones((3, 2)))}, coordinates).to_netcdf(tmp_path / "a.nc")
    alone = read(tmp_path / "a.nc").rows
    with xr.open_dataset(tmp_path / "a.nc") as held:
        assert read(tmp_path / "a.nc").rows == alone
        assert held["t"].sum() == len(alone)


def test_public_weather_station(read, shared_data):
    path = shared_data / "untidy/sgpmetE13.b1.20190101.000000.cdf"
    with netCDF4.Dataset(path) as file:
        times = np.datetime64(int(file["base_time"][...]), "s") + file["time_offset"][:].astype(
            "m8[s]"
        )
        expected = [
            (name, "sgp", str(time).replace("T", " "), float(value))
            for name, variable in file.variables.items()
            if variable.ndim and not name.startswith(("qc_", "time"))
            for time, value in zip(times, variable[:].compressed(), strict=True)
        ]
    assert sorted(read(path, labels={"room": "sgp"}).rows) == sorted(expected)
    assert sorted(read(path, ["site_id"]).rows) == sorted(expected)
