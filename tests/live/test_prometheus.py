"""A real Prometheus scrapes the test's exporter and writes to the service, which gets killed."""

import json
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count

import httpx

from naive.remote_write import HEADERS, compressed, message

ROOMS = 20
SERVE = """
import sys, threading, streamcube as sc
from streamcube.service.server.running import serving
from streamcube.service.server.settings import Settings
with serving(sc.open(sys.argv[1]), Settings(port=int(sys.argv[2]), token=sys.argv[3])):
    print("ready", flush=True)
    threading.Event().wait()
"""
TOKEN = "the-token-of-this-test"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def service(cube, port):
    command = (sys.executable, "-c", SERVE, cube.info()["path"], port, TOKEN)
    with running(*command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        yield process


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


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.3)


def test_prometheus_loses_nothing_though_the_service_is_killed(new_cube, prometheus, tmp_path):
    cube, port, own_port = new_cube(["floor", "room"], "100ms"), free_port(), free_port()

    def readings():
        return cube.info()["readings"]

    with ExitStack() as stack:
        target = {"targets": [stack.enter_context(exporter())]}
        receiver = {
            "url": f"http://127.0.0.1:{port}/api/v1/write",
            "authorization": {"credentials": TOKEN},
            "queue_config": {"min_shards": 3, "batch_send_deadline": "200ms", "max_backoff": "1s"},
            "metadata_config": {"send_interval": "1s"},
        }
        settings = {
            "global": {"scrape_interval": "500ms"},
            "scrape_configs": [{"job_name": "rooms", "static_configs": [target]}],
            "remote_write": [receiver],
        }
        (tmp_path / "settings.yml").write_text(json.dumps(settings))
        with service(cube, port):
            command = [
                prometheus,
                f"--config.file={tmp_path / 'settings.yml'}",
                f"--storage.tsdb.path={tmp_path / 'tsdb'}",
                f"--web.listen-address=127.0.0.1:{own_port}",
                "--log.level=error",
            ]
            stack.enter_context(running(*command))
            wait_until(lambda: readings() >= 3 * ROOMS)
        before = readings()
        stack.enter_context(service(cube, port))
        wait_until(lambda: readings() >= before + 8 * ROOMS)

        client = stack.enter_context(httpx.Client(trust_env=False, timeout=60))
        answer = client.get(f"http://127.0.0.1:{own_port}/api/v1/query?query=heat[1h]").json()
        scraped = {
            (series["metric"]["floor"], series["metric"]["room"], round(time * 1000), float(value))
            for series in answer["data"]["result"]
            for time, value in series["values"]
        }
        query = "select floor, room, epoch_ms(time), value from readings"
        wait_until(lambda: scraped <= set(cube.sql(query).itertuples(index=False, name=None)))
        own_metrics = client.get(f"http://127.0.0.1:{own_port}/metrics").text.splitlines()
    failed = [line for line in own_metrics if line.startswith("prometheus_remote_storage_")]
    assert {line.split()[-1] for line in failed if "_failed_total" in line} == {"0"}
    assert len(scraped) >= 11 * ROOMS and cube.info()["measures"] == ["heat"]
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
