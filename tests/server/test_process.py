"""`streamcube serve`, as a process."""

import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import streamcube as sc
from support import regular


def test_it_listens_on_loopback_and_stops_cleanly_under_load(tmp_path):
    sc.create(tmp_path / "c", levels=["rack", "sensor"], unit="1min").close()
    command = [sys.executable, "-m", "streamcube", "serve", tmp_path / "c", "--port", "0"]
    environment = os.environ | {"STREAMCUBE_TOKEN": "open-sesame"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://\S+", process.stderr.readline())[0]
            cube = sc.open(url, token="open-sesame")
            cube.ingest(regular(4, 10))
            assert len(cube["value"].submit().result()) == 40  # starts Dask
            sockets = psutil.Process(process.pid).net_connections()
            assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}
            with ThreadPoolExecutor() as pool:
                endless = pool.submit(cube.sql, "select sum(hash(n)) from range(1e13::bigint) t(n)")
                while "running" not in set(cube.jobs().status):
                    assert not endless.done()
                process.send_signal(signal.SIGTERM)
                with pytest.raises(sc.StreamCubeError, match="stopping"):
                    endless.result(60)
            log = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 0
    assert log.rstrip().endswith("Stopped")
    assert "Traceback" not in log and "open-sesame" not in log
    with pytest.raises(sc.StreamCubeError, match="Cannot reach"):
        cube.info()
    with sc.open(tmp_path / "c") as stored:
        assert stored.info()["readings"] == 40
