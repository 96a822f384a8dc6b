"""`tags=` for every kind of input, and the columns that tell repeated rows apart."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from streamcube.cube.errors import StreamCubeError

DAYS = pd.date_range("2024-03-01", periods=2)
SALES = pd.DataFrame(
    {
        "time": DAYS[0],
        "product": ["007", "007", "tea"],
        "channel": ["app", None, "app"],
        "amount": [1.0, 2.0, 3.0],
    }
)
SOLD = [("{channel=app,product=007}", 1), ("{channel=app,product=tea}", 3), ("{product=007}", 2)]
BOTH = {"levels": [], "tags": ["product", "channel"]}


def found(outcome):
    return sorted(zip(outcome.series, outcome.values, strict=True))


@pytest.mark.parametrize(
    "save",
    [
        lambda path: SALES,
        lambda path: SALES.set_index(["time", "product"]),
        lambda path: SALES.rename(columns={"amount": "value"}).assign(measure="amount"),
        lambda path: SALES.rename(columns=str.title).to_csv(path, index=False),
        lambda path: SALES.to_parquet(path),
        lambda path: SALES.to_parquet(path, partition_cols=["product"]),
        lambda path: SALES.to_json(path, orient="records", date_format="iso"),
        lambda path: SALES.to_json(path, orient="records", date_format="iso", lines=True),
        lambda path: SALES.to_excel(path, index=False),
    ],
)
def test_columns_are_tags_and_an_empty_cell_is_none(read, tmp_path, any_pieces, save):
    data = save(path := tmp_path / "sales.xlsx")
    outcome = read(path if data is None else data, **BOTH)
    assert found(outcome) == SOLD and not outcome.rejected and len(outcome.measures) == 1


def test_header_rows_are_tags(read, write):
    path = write("time,007,007,tea\ntime,app,,app\n2024-03-01,1,2,3\n")
    pivot = SALES.fillna("").pivot(index="time", columns=["product", "channel"])
    assert found(read(pivot, **BOTH)) == SOLD
    assert found(read(path, columns=["product", "channel"], **BOTH)) == SOLD


def test_dimensions_are_tags(read, tmp_path):
    data = xr.Dataset({"v": (("time", "depth"), [[1.0, 2.0]])}, {"time": DAYS[:1]})
    data.to_netcdf(tmp_path / "a.nc")
    for each in (data, tmp_path / "a.nc"):
        assert found(read(each, [], tags="depth")) == [("{depth=0}", 1), ("{depth=1}", 2)]
    with pytest.raises(StreamCubeError, match=r"dimension 'depth'.*tags="):
        read(data, [])


def test_paths_constants_and_tables_give_tags(read, write, tmp_path):
    write("time,room,v\n2024-03-01,a,1\n2024-03-01,b,2\n", "in.csv")
    pattern = tmp_path / "{probe}.csv"
    outcome = read(pattern, labels={"Maker": "x"}, tags=["probe", "maker"])
    assert outcome.series == ["a{maker=x,probe=in}", "b{maker=x,probe=in}"]
    makers = pd.DataFrame({"room": ["a", "b"], "maker": ["x", ""]})
    outcome = read(pattern, labels=makers, tags=["probe", "maker"])
    assert outcome.series == ["a{maker=x,probe=in}", "b{probe=in}"]
    with pytest.raises(StreamCubeError, match=r"Unknown label 'probe'.*tags="):
        read(pattern)


def test_some_files_may_lack_a_tag_but_not_all(read, write):
    paths = [
        write("time,room,v\n2024-03-01,a,1\n", "1.csv"),
        write("time,room,probe,v\n2024-03-01,a,in,2\n", "2.csv"),
    ]
    assert read(paths, tags="probe").series == ["a", "a{probe=in}"]
    for data in (paths, paths[1]):
        with pytest.raises(StreamCubeError, match=r"tag 'prob'.*Did you mean 'probe'"):
            read(data, tags="prob")


def test_a_cube_needs_neither_levels_nor_tags(read):
    assert read(SALES[:1].drop(columns=["product", "channel"]), [], tags=[]).series == [""]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tags": "Room"}, "level or attribute"),
        ({"tags": "amount", "measures": "amount"}, "cannot list 'amount'"),
        ({"tags": ["channel", "channel"]}, "more than once"),
        ({"repeats": "first"}, "'last', 'sum', 'mean'"),
    ],
)
def test_bad_options(read, options, message):
    with pytest.raises(StreamCubeError, match=message):
        read(SALES.assign(room="a"), **options)


def probes(times=40):
    """All of one probe, and then all of the other."""
    time = np.tile(pd.date_range("2024-03-01", periods=times, freq="min"), 2)
    rows = pd.DataFrame({"time": time, "room": "a", "probe": np.repeat(["in", "out"], times)})
    return rows.assign(value=np.repeat([20.0, -5.0], times))


def test_the_column_that_tells_rows_apart_is_found_among_others(read, write, any_pieces):
    rows = probes().assign(unit="C", state=["ok", "low"] * 40, id=[f"r{n}" for n in range(80)])
    long = rows.assign(measure="heat", number=range(80), error=np.linspace(0, 1, 80))
    halves = [write(half.to_csv(index=False), probe) for probe, half in rows.groupby("probe")]
    for data in (rows, long, write(long.to_csv(index=False)), halves):
        outcome = read(data)
        assert outcome.distinguishing == ["probe"] and len(outcome.rows) == 80
    assert read(rows, tags="probe").distinguishing == []
    assert read(long.drop(columns="probe")).distinguishing == []
    assert read(long.assign(measure=long.probe)).distinguishing == []


def test_repeats_are_found_far_apart_and_in_crossed_columns(read):
    rows = probes(6000)
    rows = pd.concat([rows.assign(side="l"), rows.assign(side="r", value=rows.value + 1)])
    assert sorted(read(rows).distinguishing) == ["probe", "side"]


@pytest.mark.parametrize("seed", range(3))
def test_many_measures_read_alike_in_every_layout(read, any_pieces, seed):
    rng = np.random.default_rng(seed)
    index = pd.MultiIndex.from_product(
        [DAYS, ["a", "b", "c"], list("uvwxyz")], names=["time", "room", "measure"]
    )
    values = pd.Series(rng.random(len(index)), index, name="value").sample(
        frac=0.5, random_state=rng
    )
    expected = sorted((m, room, str(time), v) for (time, room, m), v in values.items())
    layouts = [values.reset_index(), values.unstack("room"), values.unstack(["room", "measure"])]
    for data in (*layouts, values.unstack("measure").rename_axis(columns=None)):
        assert sorted(read(data).rows) == expected
