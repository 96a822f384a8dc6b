import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import streamcube as sc
from streamcube import notebooks
from support import regular


@pytest.fixture
def view(new_cube):
    cube = new_cube(["rack", "sensor"], timezone="Asia/Tokyo")
    cube.ingest(regular(16, 120).drop(index=range(160, 320)))
    yield cube["value"]
    plt.close("all")


def test_a_few_series_are_lines_with_gaps_and_error_bands(view):
    approximate, exact = view.rollup(by="rack", accuracy=[2, "exact"]).plot()
    assert exact.get_title("left") == "value, accuracy exact"
    assert [line.get_label() for line in exact.lines] == ["r0", "r1"]
    assert np.isnan(exact.lines[0].get_ydata()).sum() == 10
    assert len(approximate.collections) == 2
    exact.figure.canvas.draw()


def test_many_series_are_a_heat_map(view):
    (mesh,) = view.plot().collections
    np.testing.assert_array_equal(mesh.get_array().filled(np.nan), view.to_xarray()["value"].T)


def test_coefficients_name_their_nodes(view):
    labels = [text.get_text() for text in view.coefficients(3).plot().get_legend().get_texts()]
    assert len(labels) == 6 and all(" against " in label for label in labels)


def test_nothing_to_plot(view):
    with pytest.raises(sc.StreamCubeError, match="nothing to plot"):
        view.sel(time="1999").plot()


def test_sql_is_drawn_as_lines_or_bars(new_cube):
    cube = new_cube(["rack", "sensor"])
    cube.ingest(regular(16, 5))
    lines = cube.query("select time, rack, max(value) from readings group by all").plot().lines
    assert sorted(line.get_label() for line in lines) == ["r0", "r1"]
    bars = cube.query("select rack, count(*) from readings group by all").plot().patches
    assert [bar.get_width() for bar in bars] == [40, 40]
    plt.close("all")


def test_one_time_is_drawn_as_bars(view):
    daily = view.rollup(window="1d")
    widths = [bar.get_width() for bar in daily.plot().patches]
    assert widths == daily.to_pandas()["value"].tolist()


def test_large_sql_results_stay_legible(new_cube):
    cube = new_cube(["rack", "sensor"])
    cube.ingest(regular(64, 5))
    (mesh,) = cube.query("select time, rack, sensor, value from readings").plot().collections
    assert mesh.get_array().shape == (64, 5)
    axes = cube.query("select rack, sensor, max(value) from readings group by all").plot()
    assert (len(axes.patches), axes.get_title("right")) == (40, "The first 40 of 64")
    plt.close("all")


def test_a_cube_is_drawn_at_a_level_and_window_that_fit(new_cube, monkeypatch):
    monkeypatch.setattr("streamcube.plots.views._MOST_SERIES", 10)
    monkeypatch.setattr("streamcube.plots.views._MOST_CELLS", 30)
    cube = new_cube(["rack", "sensor"])
    with pytest.raises(sc.StreamCubeError, match="nothing to plot"):
        cube.plot()
    cube.ingest(regular(16, 120))
    axes = cube.plot()
    assert axes.figure.get_suptitle() == "Means of 4min by rack"
    assert [len(line.get_ydata()) for line in axes.lines] == [30, 30]
    plt.close("all")


def test_notebooks_get_escaped_html_without_any_query(new_cube):
    cube, label = new_cube(["<i>"]), "<script>"
    assert "0 readings" in notebooks.cube_html(cube.info())
    rows = pd.DataFrame({"time": ["2024-03-01"], "<i>": label, "<u>": 1.0, "<s>": "words"})
    report = cube.ingest(rows)
    view = cube["<u>"].sel(**{"<i>": label})
    view.schedule("kept", every="1h")
    (job := view.submit()).result()
    jobs = len(cube.jobs())
    pages = {
        "kept (every 1h)": notebooks.cube_html(cube.info()),
        "&lt;script&gt;": notebooks.query_html(type(view), view.description),
        "finished": job._repr_html_(),
        "&lt;s&gt;": notebooks.ingest_html(report),
    }
    for expected, page in pages.items():
        assert expected in page and not re.search("<(i|u|s|script)>", page)
    assert ".rollup()" in pages["&lt;script&gt;"]
    assert len(cube.jobs()) == jobs
