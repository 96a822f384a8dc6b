import numpy as np
import pandas as pd
import pytest

import streamcube as sc
from naive.anomalies import change_score

DURING = slice("2024-01-01 05:00", "2024-01-01 05:29")


@pytest.fixture
def incident(new_cube):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(330, 4)), columns=list("abcd"))
    frame = frame.set_axis(["shift", "spike", "loud", "gone"], axis=1)
    frame = frame.assign(loud=1e9 + 1e3 * frame.loud, flat=0.1, woke=0.0, new=np.nan)
    frame.loc[300:, ["woke", "new", "gone"]] = 1.0, 1.0, np.nan
    frame.loc[300:, "shift"] += 5
    frame.loc[310, "spike"] += 30
    cube = new_cube()
    cube.ingest(frame, start="2024-01-01", columns="sensor")
    return cube, frame


def test_every_kind_of_change_outranks_noise(incident, monkeypatch):
    monkeypatch.setattr("streamcube.mining.anomalies.arrays.SLAB_VALUES", 500)
    cube, frame = incident
    rows = cube["value"].changes(DURING).to_pandas().set_index("series")
    assert list(rows.index[-2:]) == ["loud", "flat"]
    assert rows.score.iloc[:5].min() > 4
    for name in ("shift", "spike", "loud"):
        values = frame[name].to_numpy()
        assert rows.score[name] == pytest.approx(change_score(values[:300], values[300:]))


def test_table_plot_and_errors(incident):
    cube, _ = incident
    changes = cube["value"].changes(DURING)
    changes.materialize("moved")
    cube.ingest(pd.DataFrame({"time": ["2024-01-01 05:10"], "sensor": "loud", "value": 0.0}))
    cube.refresh()
    assert cube.sql("select series from moved order by score desc").series[0] == "loud"
    assert len(changes.plot().patches) == 7
    with pytest.raises(sc.StreamCubeError, match="no cells during"):
        cube["value"].changes("2025").to_pandas()
    with pytest.raises(sc.StreamCubeError, match="nothing to compare"):
        cube["value"].changes("2024").to_pandas()
