"""Streams with more labels than the cube has levels arrive whole, through HTTP."""

import json

import pytest

from naive.remote_write import HEADERS, STALE, compressed, message
from programs import samples_of_cube
from support import values

MILLISECOND = 1_700_000_040_000
TELEGRAF = [
    *(
        f"cpu,cpu={cpu},host=web1 usage_idle=9{n},usage_system=1.{n},usage_user=2.{n},usage_nice=0"
        for n, cpu in enumerate(["cpu0", "cpu1", "cpu-total"])
    ),
    "mem,host=web1 total=64i,used=16i,free=48i,used_percent=25",
    "disk,device=sda1,fstype=ext4,host=web1,path=/ total=100i,used=40i,free=60i,used_percent=40",
    "disk,device=sdb1,fstype=xfs,host=web1,path=/data total=50i,used=5i,free=45i,used_percent=10",
    "net,host=web1,interface=eth0 bytes_sent=1i,bytes_recv=2i,err_in=0i,err_out=0i",
    "net,host=web1,interface=eth1 bytes_sent=3i,bytes_recv=4i,err_in=0i,err_out=0i",
    "system,host=web1 load1=0.5,load5=0.4,n_cpus=2i",
    'system,host=web1 uptime=600i,uptime_format="0:10"',
]


@pytest.fixture
def levels():
    return ["app"]


@pytest.fixture
def cube(new_cube, levels):
    return new_cube(levels)


def write(client, *series):
    answer = client.post("/api/v1/write", content=compressed(message(*series)), headers=HEADERS)
    assert answer.status_code == 204


@pytest.mark.parametrize("levels", [["host"], ["host", "cpu"]])
def test_telegraf_s_lines_give_one_cube_live_and_as_a_file(
    cube, client, new_cube, levels, tmp_path
):
    lines = [f"{line} {MILLISECOND}000000\n" for line in TELEGRAF]
    for line in reversed(lines):
        assert client.post("/api/v2/write", content=line).status_code == 204
    (tmp_path / "telegraf.lp").write_text("".join(lines))
    (from_file := new_cube(levels)).ingest(tmp_path / "telegraf.lp")
    found = samples_of_cube(cube)
    assert len(found) == 36 and found == samples_of_cube(from_file)
    assert values(cube["disk_used"].sel(path="/data")) == [5] and values(cube["mem_used"]) == [16]


def test_pods_that_replace_each_other_add_up(cube, client):
    for minute in range(6):
        now = MILLISECOND + minute * 60_000
        pods = {f"p{minute + n}": 1000 for n in range(3)} | {f"p{minute - 1}": STALE}
        labels = {"__name__": "memory", "app": "shop"}
        write(client, *((labels | {"pod": pod}, [(now, value)]) for pod, value in pods.items()))
    assert values(cube["memory"].rollup(by="app", agg="sum")) == [3000] * 6


def test_a_label_may_change_without_a_stale_marker(cube, client):
    for step in range(8):
        labels = {"__name__": "heat", "app": "shop", "otel_scope_version": f"1.{step // 4}"}
        write(client, (labels, [(MILLISECOND + step * 60_000, step)]))
    assert values(cube["heat"].rollup(by="app")) == list(range(8))


def test_an_export_of_prometheus_joins_the_live_series(cube, client, tmp_path):
    series = [{"__name__": "busy", "app": "shop", "cpu": str(n)} for n in range(16)]
    write(client, *((labels, [(MILLISECOND, 2)]) for labels in series))
    result = [{"metric": own, "values": [[MILLISECOND / 1000 - 60, "1"]]} for own in series]
    answer = {"status": "success", "data": {"resultType": "matrix", "result": result}}
    (tmp_path / "export.json").write_text(json.dumps(answer))
    cube.ingest(tmp_path / "export.json")
    assert (cube.info()["measures"], cube.info()["series"]) == (["busy"], 16)
    assert values(cube["busy"].sel(cpu="7")) == [1, 2]
