import matplotlib.pyplot as plt
import numpy as np
import pytest

import streamcube as sc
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
