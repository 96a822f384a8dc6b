"""A real Prometheus writes to `streamcube serve`: all that it scrapes, and through a kill."""

import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count

import httpx
from click.testing import CliRunner

from naive.remote_write import HEADERS, compressed, message
from programs import (
    free_port,
    get,
    node_exporter_server,
    prometheus_server,
    samples_of_cube,
    samples_of_prometheus,
    scraping,
    streamcube_serve,
    wait_until,
)
from streamcube.cube.kinds import Authority
from streamcube.service.cli import main

ROOMS = 20
KINDS = {"counter": "counter", "gauge": "gauge", "summary": "gauge"}
TOKEN = "the-token-of-this-test"


def service(cube, port):
    return streamcube_serve(cube.info()["path"], port, env=os.environ | {"STREAMCUBE_TOKEN": TOKEN})


def sent(url, ending):
    """The sum of those counters of Prometheus's remote write whose names end so."""
    pattern = rf"(?m)^prometheus_remote_storage_\w+{ending}{{.*}} (\S+)$"
    counts = re.findall(pattern, get(f"{url}/metrics").text)
    assert counts
    return sum(map(float, counts))


def kinds_from_metadata(cube):
    """Leaves out those that the suffixes and the default would have given too."""
    said = cube._store.snapshot().declared
    return {
        name: own for name, own in cube.info()["kinds"].items() if (name, Authority.SENDER) in said
    }


def up_to(millisecond, samples):
    return {key: value for key, value in samples.items() if key[2] <= millisecond}


def test_every_sample_of_real_exporters_is_stored_under_its_own_labels(
    new_cube, prometheus, node_exporter, tmp_path
):
    cube, port = new_cube(["job", "instance"], "1s"), free_port()
    with ExitStack() as stack:
        nodes = [stack.enter_context(node_exporter_server(node_exporter)) for _ in range(2)]
        served = stack.enter_context(streamcube_serve(cube.info()["path"]))
        receiver = {
            "url": f"{served}/api/v1/write",
            "queue_config": {"batch_send_deadline": "500ms"},
            "metadata_config": {"send_interval": "2s"},
        }
        jobs = [scraping("node", *nodes), scraping("prometheus", f"127.0.0.1:{port}")]
        settings = {
            "global": {"scrape_interval": "2s", "external_labels": {"site": "lab"}},
            "scrape_configs": jobs,
            "remote_write": [receiver],
        }
        url = stack.enter_context(prometheus_server(prometheus, tmp_path, settings, port=port))

        def scrapes():
            query = "count(count_over_time((up == 1)[1h:2s]) >= 3)"
            result = get(f"{url}/api/v1/query", query=query).json()["data"]["result"]
            return result and result[0]["value"][1] == "3"

        wait_until(scrapes)
        until = time.time_ns() // 10**6
        # Once a later scrape of each target has arrived, none from before is under way.
        later = f"select distinct instance from readings where epoch_ms(time) > {until}"
        wait_until(lambda: len(cube.sql(f"{later} and measure = 'up'")) == 3)
        scraped = up_to(until, samples_of_prometheus(url, site="lab"))
        with suppress(AssertionError):  # the comparison below says more
            wait_until(lambda: len(up_to(until, samples_of_cube(cube))) >= len(scraped), 60)
        assert up_to(until, samples_of_cube(cube)) == scraped
        assert len({key[:2] for key in scraped}) > 1000 and sent(url, "_failed_total") == 0

        about = get(f"{url}/api/v1/metadata").json()["data"]
        types = {name: about[name][0]["type"] for name, _, _ in scraped if name in about}
        kinds = {name: KINDS[own] for name, own in types.items() if own != "unknown"}
        kinds |= dict.fromkeys(["go_gc_duration_seconds_sum", "node_cpu_seconds_total"], "counter")
        kinds |= {"prometheus_http_request_duration_seconds_bucket": "counter"}
        assert kinds["node_memory_MemFree_bytes"] == kinds["go_gc_duration_seconds"] == "gauge"
        wait_until(lambda: kinds.items() <= kinds_from_metadata(cube).items(), 60)

        # A backfill gives the same series, so it joins them.
        filled = new_cube(["job", "instance"], "1s")
        flags = ["--prometheus", url, "--match", '{job=~".+"}', "--since", "1h"]
        result = CliRunner().invoke(main, ["load", filled.info()["path"], *flags])
        assert result.exit_code == 0, result.output
        assert up_to(until, samples_of_cube(filled)) == scraped
        assert kinds.items() <= kinds_from_metadata(filled).items()
    cube.verify()


@contextmanager
def exporter():
    """Yields its address. Each room's heat is the number of the scrape."""
    scrapes = count()

    class Metrics(BaseHTTPRequestHandler):
        def do_GET(self):
            scrape = next(scrapes)
            lines = [f'heat{{floor="{n % 2}",room="r{n}"}} {scrape}\n' for n in range(ROOMS)]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(("# TYPE heat gauge\n" + "".join(lines)).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Metrics) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_prometheus_loses_nothing_though_the_service_is_killed(new_cube, prometheus, tmp_path):
    cube, port = new_cube(["floor", "room"], "100ms"), free_port()

    def readings():
        return cube.info()["readings"]

    with ExitStack() as stack:
        receiver = {
            "url": f"http://127.0.0.1:{port}/api/v1/write",
            "authorization": {"credentials": TOKEN},
            "queue_config": {"min_shards": 3, "batch_send_deadline": "200ms", "max_backoff": "1s"},
            "metadata_config": {"send_interval": "1s"},
        }
        settings = {
            "global": {"scrape_interval": "500ms"},
            "scrape_configs": [scraping("rooms", stack.enter_context(exporter()))],
            "remote_write": [receiver],
        }
        with service(cube, port):
            url = stack.enter_context(prometheus_server(prometheus, tmp_path, settings))
            wait_until(lambda: readings() >= 3 * ROOMS)
        before = readings()
        stack.enter_context(service(cube, port))
        wait_until(lambda: readings() >= before + 11 * ROOMS)
        scraped = samples_of_prometheus(url)
        wait_until(lambda: scraped.items() <= samples_of_cube(cube).items())
        assert sent(url, "_failed_total") == 0
    assert len(scraped) >= 14 * ROOMS
    cube.verify()


def test_every_acknowledged_write_survives_a_kill(new_cube):
    cube, port, acknowledged = new_cube(unit="1s"), free_port(), []
    headers = HEADERS | {"Authorization": f"Bearer {TOKEN}"}

    def send(sensor):
        with httpx.Client(trust_env=False, timeout=120) as client, suppress(httpx.TransportError):
            for second in count(1_700_000_000):
                series = ({"__name__": "heat", "sensor": sensor}, [(second * 1000, second)])
                body, url = compressed(message(series)), f"http://127.0.0.1:{port}/api/v1/write"
                assert client.post(url, content=body, headers=headers).status_code == 204
                acknowledged.append((sensor, second))

    with ThreadPoolExecutor(6) as pool:
        with service(cube, port):
            senders = [pool.submit(send, sensor) for sensor in "abcdef"]
            wait_until(lambda: len(acknowledged) >= 100)
        for sender in senders:
            sender.result()
    found = cube.sql("select sensor, value from readings").itertuples(index=False, name=None)
    assert set(acknowledged) <= set(found)
    cube.verify()
