"""A cube stored by any released version opens, whole, and can be carried on."""

import json
import tarfile
from pathlib import Path

import pytest

import streamcube as sc
from formats.make_sample import answers, build, readings
from streamcube.cube.store.layout import FORMAT_VERSION

pytestmark = pytest.mark.filterwarnings("ignore:.*drift")
GROWING = """select (select count(*) from hourly), (select count(*) from pairs),
    (select count(*) from alerts where rule = 'hot'),
    (select count(*) from alerts where rule = 'twice')"""


def assert_same_answers(found, expected):
    for question, rows in expected.items():
        assert len(found[question]) == len(rows) > 0, question
        for row, same in zip(found[question], rows, strict=True):
            assert row == [
                pytest.approx(x, abs=1e-6) if isinstance(x, float) else x for x in same
            ], question


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_sample(tmp_path, version):
    with tarfile.open(Path(__file__).with_name(f"version_{version}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    with sc.open(tmp_path / "cube") as old, build(tmp_path / "new", keep_raw="3h") as new:
        old.verify()
        assert_same_answers(answers(old), json.loads((tmp_path / "answers.json").read_text()))
        assert old.info()["expired_before"] is not None
        assert {"hourly", "pairs", "together", "peaks"} == set(old.info()["schedules"])
        assert {"hot", "twice"} == set(old.info()["rules"])
        assert "cuboid 'hourly'" in old["heat"].where(max=100).rollup(window="1d").explain()
        before = old.sql(GROWING).iloc[0]
        for cube in (old, new):
            cube.ingest(readings(900, 200))
            cube.refresh()
        assert (old.sql(GROWING).iloc[0] > before).all()
        assert_same_answers(answers(old), answers(new))
        old.verify()
        daily = old["heat"].where(max=100).rollup(by=[], window="1d", agg="sum")
        assert daily.to_pandas().value.tolist() == pytest.approx([readings(0, 1100).heat.sum()])
