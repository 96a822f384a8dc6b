"""`streamcube load`, from a real Prometheus behind a proxy that watches and breaks down."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from click.testing import CliRunner

import streamcube as sc
from naive.remote_write import HEADERS, compressed, message, native_histogram
from programs import free_port, get, prometheus_server, samples_of_cube, samples_of_prometheus
from streamcube.service.cli import main
from streamcube.service.live import backfill, remote_read

HOUR = 3_600_000
PASSWORD = "open-sesame"
NODE = '{job="node"}'


@pytest.fixture(scope="module")
def source(prometheus, tmp_path_factory):
    """Six hours of jittered samples, which end an hour ago, and then a native histogram."""
    end, random = time.time_ns() // 10**6 - HOUR, np.random.default_rng(0)
    settings = {"global": {"external_labels": {"site": "lab"}}}
    flags = ["--web.enable-remote-write-receiver", "--enable-feature=native-histograms"]
    series = [
        {"__name__": name, "job": job, "instance": "a:1", "path": path}
        for name in ("heat", "sent_total", "used")
        for job, path in [("node", "/"), ("node", 'C:\\"é"'), ("other", "/")]
    ]
    with prometheus_server(prometheus, tmp_path_factory.mktemp("source"), settings, *flags) as url:
        with httpx.Client(base_url=url, headers=HEADERS, trust_env=False) as client:
            for start in range(end - 6 * HOUR, end, HOUR // 2):
                times = (start + np.arange(30) * 60_000 + random.integers(999, size=30)).tolist()
                request = message(
                    *((own, zip(times, random.normal(size=30), strict=True)) for own in series)
                )
                client.post("/api/v1/write", content=compressed(request)).raise_for_status()
            request = message(({"__name__": "wait", "job": "native"}, []))
            request.timeseries[0].histograms.add(**native_histogram([0.3, 3], 3, end))
            client.post("/api/v1/write", content=compressed(request)).raise_for_status()
        yield url


@pytest.fixture(scope="module")
def expected(source):
    found = samples_of_prometheus(source, NODE, site="lab")
    assert len(found) == 6 * 360
    return found


@pytest.fixture
def proxy(source):
    """It wants a password, and fails once it has passed on `allowed` reads."""
    state = SimpleNamespace(allowed=10**6, reads=0)
    secret = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            state.reads += self.command == "POST"
            if self.headers["Authorization"] != secret:
                return self.send_error(401)
            if state.reads > state.allowed:
                return self.send_error(503)
            answer = client.request(self.command, self.path, content=body)
            self.send_response(answer.status_code)
            self.end_headers()
            self.wfile.write(answer.content)

        def log_message(self, *_):
            pass

        do_POST = do_GET

    with (
        httpx.Client(base_url=source, trust_env=False) as client,
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
    ):
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        state.url = f"http://me:{PASSWORD}@127.0.0.1:{server.server_port}"
        yield state
        server.shutdown()


@pytest.fixture
def cube(new_cube, monkeypatch):
    monkeypatch.setenv("STREAMCUBE_TOKEN", "secret")
    return new_cube(["job", "instance"])


def load(cube, url, *flags, match=NODE, since="1d"):
    given = ["--prometheus", url, "--match", match, "--since", since, "--format", "json", *flags]
    return CliRunner().invoke(main, ["load", cube.info()["path"], *given], catch_exceptions=False)


def accepted(result):
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["accepted"]


@pytest.mark.parametrize("place", ["folder", "service"], indirect=True)
def test_it_resumes_without_holes_and_fetches_nothing_twice(
    cube, place, proxy, expected, monkeypatch, tmp_path, caplog
):
    monkeypatch.setattr(remote_read, "_PAUSES", (0,))
    caplog.set_level("INFO")
    proxy.allowed = 4
    broken = load(cube, proxy.url, since="8h")
    assert broken.exit_code == 1 and "503" in broken.output
    first = len(samples_of_cube(cube))
    assert 0 < first < len(expected)
    proxy.allowed = 10**6
    assert accepted(load(cube, proxy.url, match=" { job = 'node', } ")) == len(expected) - first
    assert samples_of_cube(cube) == expected
    assert cube.info()["kinds"]["sent_total"] == "counter"

    before = proxy.reads
    assert accepted(load(cube, proxy.url, "--until", "30min")) == 0 and proxy.reads == before
    assert accepted(load(cube, proxy.url, "--again")) == len(expected)
    assert samples_of_cube(cube) == expected
    kept = b"".join(path.read_bytes() for path in Path(tmp_path).rglob("*") if path.is_file())
    assert PASSWORD.encode() not in kept and PASSWORD not in broken.output + caplog.text


def test_what_is_too_large_is_fetched_in_parts(cube, source, expected, monkeypatch):
    monkeypatch.setattr(backfill, "_MOST_BYTES", 500)
    until = sorted(key[2] for key in expected)[300]
    flags = ["--until", f"{np.datetime64(until, 'ms')}Z"]
    wanted = {key: value for key, value in expected.items() if key[2] <= until}
    assert accepted(load(cube, source, *flags, since="8h")) == len(wanted)
    assert samples_of_cube(cube) == wanted
    monkeypatch.setattr(backfill, "_MOST_BYTES", 100)
    assert "too many series" in load(cube, source, since="3h").output


def test_several_selectors_and_one_that_matches_nothing(cube, source):
    flags = ["--match", r'used{path=~"C:\\\\.*", site="lab"}', "--match", "typo"]
    result = load(cube, source, *flags, match='{"heat", job!="node"}')
    assert accepted(result) == 2 * 360 and "no samples that match 'typo'" in result.stdout
    assert cube.info()["measures"] == ["heat", "used"]


def test_native_histograms_become_buckets_unless_prometheus_is_said_to_keep_them(cube, source):
    result = load(cube, source, match="wait")
    version = get(f"{source}/api/v1/status/buildinfo").json()["data"]["version"]
    if tuple(map(int, version.split(".")[:2])) < (2, 44):
        assert result.exit_code == 1 and "gives out no native histograms" in result.output
        return
    assert accepted(result)
    found = {dict(own).get("le"): value for (_, own, _), value in samples_of_cube(cube).items()}
    assert [found[le] for le in ("0.25", "0.5", "4", "+Inf")] == [0, 1, 2, 2]


def test_mistakes_are_named_and_store_nothing(cube, source, proxy):
    for words, url, options in [
        ("http://HOST:9090", "localhost:9090", {}),
        ("percent-encoded", f"http://me:1/{PASSWORD}@127.0.0.1", {}),
        ("Cannot reach", f"http://me:{PASSWORD}@127.0.0.1:{free_port()}", {}),
        ("does not answer as Prometheus", f"{source}/graph?key={PASSWORD}", {}),
        ("refuses access", proxy.url.replace("me:", "you:"), {}),
        ("no series selector", source, {"match": "rate(heat[5m])"}),
        ("selector is empty", source, {"match": "{}"}),
        ("regexp", source, {"match": '{job=~"("}'}),
        *[("no samples that match", source, {"match": "typo"})] * 2,
        ("neither a duration", source, {"since": "a while"}),
        ("before --until", source, {"since": "2999-01-01"}),
    ]:
        result = load(cube, url, **options)
        assert result.exit_code and words in result.output and PASSWORD not in result.output
    assert cube.info()["readings"] == 0


def test_selectors_are_read_as_prometheus_reads_them():
    text = r"""a:b{x="1,}\"", y!~`\d`, "z.é"='\n\u00e9\xc3\xa9\101',}"""
    assert remote_read.parse_selector(text) == [
        ("__name__", "=", "a:b"),
        ("x", "=", '1,}"'),
        ("y", "!~", r"\d"),
        ("z.é", "=", "\nééA"),
    ]
    for wrong in ["a b", "{x=1}", '{x="1" y="2"}', r'{x="\d"}', "a[5m]", '{x="1"', "{,}"]:
        with pytest.raises(sc.StreamCubeError, match="no series selector"):
            remote_read.parse_selector(wrong)
