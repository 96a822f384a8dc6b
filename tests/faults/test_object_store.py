"""Cubes whose files are in an object store."""

import os
import shutil
import threading
import uuid
from itertools import count

import httpx
import pandas as pd
import psutil
import pytest
from faults import actors, feed
from faults.jobs import jobs
from obstore.store import S3Store

import streamcube as sc
from streamcube.cube.sql import sandbox
from streamcube.service.server.running import serving
from streamcube.service.server.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore:Withheld")


@pytest.fixture(scope="module")
def server():
    from faults import s3

    with s3.serving() as server:
        httpx.put(server.environment["AWS_ENDPOINT_URL"] + "/cubes", trust_env=False)
        yield server


@pytest.fixture
def url(server, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("STREAMCUBE_CACHE_DIR", str(tmp_path / "copies"))
    monkeypatch.setattr("streamcube.cube.store.bucket.RETRIES", 1)
    server.fault = lambda *_: None
    return f"s3://cubes/team/{uuid.uuid4().hex}"


@pytest.fixture
def objects(url):
    return S3Store.from_url(url, client_options={"allow_http": True})


@pytest.fixture
def cube(url, tmp_path):
    with feed.create(tmp_path / "cube", data=url) as cube:
        cube.ingest(feed.batches(1, 6))
        cube.refresh()
        yield cube


def names_in(objects):
    return {each["path"] for each in objects.list().collect()} - {"streamcube", "owner"}


def files_of(cube, kind=""):
    return {f.path for f in cube._store.snapshot().files if f.path and f.path.startswith(kind)}


def copies_in(folder):
    return list(folder.glob("*/files/*"))


def forget_copies(tmp_path):
    shutil.rmtree(tmp_path / "copies")


def test_the_files_are_there_and_only_there(cube, objects, url, server, tmp_path):
    forget_copies(tmp_path)
    with sc.open(tmp_path / "cube") as again:
        assert feed.batches_in(again) == list(range(6)) and again.info()["data"] == url
        server.requests.clear()
        assert feed.batches_in(again) and not server.requests
    assert names_in(objects) == files_of(cube)
    local = [path for path in (tmp_path / "cube").rglob("*") if path.is_file()]
    assert not [path for path in local if path.parent.name in feed.KINDS]


def test_workers_that_cannot_see_the_folder_do_every_job(
    start, new_cube, server, url, objects, tmp_path, monkeypatch
):
    for limit in (
        "mining.steps.MOST_VALUES_ALONE",
        "mining.cooccurrence.miner.EVENTS_PER_PART",
        "mining.cooccurrence.shards.EVENTS_PER_SHARD",
        "cube.events.ingest.MOST_NAMES_SENT",
    ):  # so that tasks hand arrays on
        monkeypatch.setattr(f"streamcube.{limit}", 4 if "NAMES" in limit else 1000)
    (hidden := tmp_path / "host").mkdir()
    address = start(actors.scheduler, 0).hear()
    for number in range(2):
        own = server.environment | {"STREAMCUBE_CACHE_DIR": str(tmp_path / f"worker{number}")}
        if start(actors.distant_worker, address, hidden, own).hear() is None:
            pytest.skip("hiding a folder from a process is not allowed here")
    settings = {"levels": ["rack", "sensor"], "unit": "1min", "cluster": address}
    with pytest.raises(sc.StreamCubeError, match=r"cannot see .* data="):
        sc.create(hidden / "cube", **settings)
    near = new_cube(["rack", "sensor"])
    with sc.create(hidden / "cube", data=url, **settings) as far:
        for (name, expected), (_, found) in zip(jobs(near), jobs(far), strict=True):
            if isinstance(rows := expected(), pd.DataFrame):
                pd.testing.assert_frame_equal(found(), rows, obj=name)
            else:
                assert found() == rows, name
        assert names_in(objects) == files_of(far)
        assert any("@" in path.replace("%40", "@") for _, path in server.requests)
        server.requests.clear()
        far.sql("select 1")
        assert not server.requests


@pytest.mark.parametrize("fault", ["refuse", "lose the answer"])
def test_a_change_is_whole_wherever_the_store_fails(cube, objects, server, tmp_path, fault):
    from faults.s3 import SECRET

    cube.ingest(feed.batches(6, 8))
    for allowed in count(0, 4):
        requests = count()
        server.fault = lambda *_, n=requests, allowed=allowed: next(n) >= allowed and fault
        try:
            cube.refresh()
            break
        except sc.StreamCubeError as error:
            assert "Cannot use s3://cubes" in str(error) and SECRET not in str(error)
        finally:
            server.fault = lambda *_: None
        assert feed.batches_in(cube) == list(range(8))
    forget_copies(tmp_path)
    cube.verify()
    cube._store.tidy(thorough=True)
    assert allowed and feed.batches_in(cube) == list(range(8))
    assert names_in(objects) == files_of(cube)


def test_repeated_and_cut_requests_change_nothing(cube, objects, server, tmp_path):
    seen = set()

    def first_goes_wrong(method, path):
        if (method, path) not in seen and path.endswith((".parquet", ".duckdb")):
            seen.add((method, path))
            return "lose the answer" if method == "PUT" else "cut" if len(seen) < 3 else None

    forget_copies(tmp_path)
    server.fault = first_goes_wrong
    assert feed.batches_in(cube) == list(range(6))
    cube.ingest(feed.batch(6))
    cube.refresh()
    assert feed.batches_in(cube) == list(range(7)) and names_in(objects) == files_of(cube)


def test_a_request_that_arrives_late_is_harmless(url, objects, server, tmp_path, monkeypatch):
    monkeypatch.setattr("streamcube.cube.store.bucket.REQUEST_SECONDS", 2)
    held, is_released = [], threading.Event()

    def first_hangs(method, path):
        if method == "PUT" and path.endswith(".duckdb") and not held:
            held.append(path)
            is_released.wait(60)

    server.fault = first_hangs
    with feed.create(tmp_path / "cube", data=url) as cube:
        is_released.set()
        assert server.requests.count(("PUT", held[0])) == 2
        cube.verify()
        assert feed.batches_in(cube) == [0] and names_in(objects) == files_of(cube)


def test_damage_is_found_in_the_store_and_an_outage_is_none(cube, objects, server, tmp_path):
    assert copies_in(tmp_path / "copies")
    for path in copies_in(tmp_path / "copies"):
        path.write_bytes(b"a damaged copy")
    assert feed.batches_in(cube) == list(range(6))
    before, server.fault = files_of(cube), lambda *_: "refuse"
    with pytest.raises(sc.StreamCubeError, match="ExpiredToken"):
        cube.verify()
    (problem,) = cube.info()["problems"]
    assert problem["kind"] == "store" and "ExpiredToken" in problem["message"]
    server.fault = lambda *_: shutil.rmtree(tmp_path / "copies")
    with pytest.raises(sc.StreamCubeError, match=r"Cannot use .*No such file"):
        cube.verify()
    server.fault = lambda *_: None
    objects.delete(missing := min(files_of(cube, "tables")))
    objects.put(damaged := min(files_of(cube, "synopses")), b"damaged")
    with pytest.raises(sc.StreamCubeError) as raised:
        cube.verify()
    assert {name for name in before if name in str(raised.value)} == {missing, damaged}
    cube.refresh()
    cube.verify()
    assert feed.batches_in(cube) == list(range(6)) and not cube.info()["problems"]
    objects.delete([*names_in(objects), "streamcube"])
    with pytest.raises(sc.StreamCubeError, match="There is no cube at"):
        cube.verify()


def test_an_outage_refuses_senders_before_the_tail_outgrows_memory(
    url, server, tmp_path, monkeypatch
):
    monkeypatch.setattr("streamcube.cube.store.tail.MOST_PARTS", 1)
    monkeypatch.setattr("streamcube.service.server.app.keep_current", lambda _, stop: stop.wait())
    with (
        sc.create(tmp_path / "cube", levels=["sensor"], unit="1s", data=url) as cube,
        serving(cube, Settings(port=0)) as address,
        httpx.Client(base_url=address, trust_env=False) as sender,
    ):

        def send(second):
            line = f"load,sensor=a value=1 {1_700_000_000 + second}"
            return sender.post("/write?precision=s", content=line).status_code

        server.fault = lambda *_: "refuse"
        assert list(map(send, range(6))) == [204] * 4 + [503] * 2
        assert sender.get("/health").json()["message"] == "The object store cannot be used."
        server.fault = lambda *_: None
        assert send(4) == 204 and cube.info()["readings"] == 5


def test_live_writes_go_on_while_the_store_hangs(url, server, tmp_path, monkeypatch):
    monkeypatch.setattr("streamcube.cube.store.tail.MOST_PARTS", 3)
    hangs, answers = threading.Event(), threading.Event()
    with (
        sc.create(tmp_path / "cube", levels=["sensor"], unit="1s", data=url) as cube,
        serving(cube, Settings(port=0)) as address,
        httpx.Client(base_url=address, trust_env=False, timeout=20) as sender,
    ):
        server.fault = lambda method, _: method == "PUT" and (hangs.set() or answers.wait(60))
        try:
            for second in range(10):
                line = f"load,sensor=s{second % 4} value={second} {1_700_000_000 + second}"
                assert sender.post("/write?precision=s", content=line).status_code == 204
                assert second < 3 or hangs.wait(20)
        finally:
            answers.set()
        cube.refresh()
        assert cube["load"].to_pandas().value.tolist() == list(range(10))


def test_a_backup_needs_no_store(cube, server, tmp_path):
    damaged, lost, *_ = copies_in(tmp_path / "copies")
    damaged.write_bytes(b"cut short by a power failure")
    lost.unlink()
    cube.backup(tmp_path / "backup")
    server.fault = lambda *_: "refuse"
    with sc.open(tmp_path / "backup") as backup:
        backup.verify()
        assert feed.batches_in(backup) == list(range(6)) and backup.info()["data"] is None


def test_only_one_folder_changes_a_prefix(cube, objects, url, tmp_path):
    with pytest.raises(sc.StreamCubeError, match="not empty"):
        feed.create(tmp_path / "second", data=url)
    assert not (tmp_path / "second").exists()
    shutil.copytree(tmp_path / "cube", tmp_path / "copy")
    before = names_in(objects)
    with sc.open(tmp_path / "copy") as copy:
        with pytest.raises(sc.StreamCubeError, match=f"delete the object {url}/owner"):
            copy.drop("sums")
        assert names_in(objects) == before
        objects.delete("owner")
        copy.drop("sums")
        assert names_in(objects) == files_of(copy) < before
        copy.ingest(feed.batches(6, 9))
        with pytest.raises(sc.StreamCubeError, match="belong to the cube that was at"):
            cube._store.tidy(thorough=True)  # it has been open all along
        assert names_in(objects) == files_of(copy)


def test_the_copies_stay_within_their_limit(cube, tmp_path, monkeypatch):
    sizes = [path.stat().st_size for path in copies_in(tmp_path / "copies")]
    monkeypatch.setenv("STREAMCUBE_CACHE_DIR", str(tmp_path / "small"))
    monkeypatch.setenv("STREAMCUBE_CACHE_GB", str(max(sizes) / 1e9))
    monkeypatch.setattr("streamcube.cube.store.copies.GRACE_SECONDS", 1e-6)
    (letter := tmp_path / "small" / "drafts" / "letter").parent.mkdir(parents=True)
    letter.touch()
    os.utime(letter, (0, 0))
    cube.verify()
    kept = [path.stat().st_size for path in copies_in(tmp_path / "small")]
    assert 0 < sum(kept) <= max(sizes) < sum(sizes) and letter.exists()


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("AWS_SESSION_TOKEN", "hunter2\n", "AWS_SESSION_TOKEN holds .* a line break"),
        ("AWS_ENDPOINT_URL", "{host}", "must begin with https://"),
        ("AWS_ENDPOINT_URL", "http://me:hunter2@{host}", r"GET http://[\d.:]+: .* 400 Bad Request"),
    ],
)
def test_a_bad_setting_is_not_repeated(url, server, tmp_path, monkeypatch, name, value, expected):
    host = server.environment["AWS_ENDPOINT_URL"].removeprefix("http://")
    monkeypatch.setenv(name, value.format(host=host))
    server.fault = lambda *_: "refuse"
    with pytest.raises(sc.StreamCubeError, match=expected) as raised:
        feed.create(tmp_path / "cube", data=url)
    assert "hunter2" not in str(raised.value)


def test_the_process_that_runs_clients_sql_has_no_credentials(url, monkeypatch):
    monkeypatch.setattr(sandbox, "_idle", [])
    names = psutil.Process((process := sandbox._take_process()).pid).environ()
    sandbox._end(process)
    assert "STREAMCUBE_CACHE_DIR" in names and not [n for n in names if n.startswith("AWS_")]


def test_a_forked_process_is_refused_and_does_not_hang(url, tmp_path, monkeypatch):
    with sc.create(tmp_path / "cube", levels=["sensor"], unit="1min", data=url) as cube:
        bucket = cube._store.data
    monkeypatch.setattr("streamcube.cube.store.bucket._first_user", lambda: 0)
    with pytest.raises(sc.StreamCubeError, match="spawn"):
        bucket.is_reachable()


@pytest.mark.parametrize(
    "data", ["/data", "gs://cubes/a", "s3://key:hunter2@cubes/a", "s3://cubes/../a", "s3://", 3]
)
def test_a_bad_address_is_refused(url, tmp_path, data):
    with pytest.raises(sc.StreamCubeError, match="s3://bucket/prefix") as raised:
        feed.create(tmp_path / "cube", data=data)
    assert "hunter2" not in str(raised.value) and not (tmp_path / "cube").exists()
