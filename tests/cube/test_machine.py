import pytest

import streamcube as sc
from streamcube.cube.plan import check_fits


@pytest.mark.parametrize(
    ("limit", "usage", "cache"),
    [
        ("memory.max", "memory.current", "inactive_file"),
        ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "total_inactive_file"),
    ],
)
def test_a_containers_limit_counts_and_its_file_cache_does_not(
    tmp_path, monkeypatch, limit, usage, cache
):
    monkeypatch.setattr("streamcube.cube.machine._CONTROL_GROUPS", tmp_path)
    (tmp_path / "memory").mkdir()
    (tmp_path / limit).write_text("1000000000\n")
    (tmp_path / usage).write_text("950000000\n")
    (tmp_path / limit).with_name("memory.stat").write_text(f"anon 5\n{cache} 150000000\n")
    check_fits(150_000_000, 1, "")
    with pytest.raises(sc.StreamCubeError, match=r"0\.2 GB are free"):
        check_fits(300_000_000, 1, "")
    (tmp_path / limit).write_text("max\n")
    check_fits(300_000_000, 1, "")
