import json
import subprocess
import sys
import time

import pandas as pd


def test_schedules_are_added_listed_and_run_as_they_fall_due(cli, building):
    cli("query b.cube heat --by total --window 1h --agg count --schedule hourly --every 1s")
    cli("sql b.cube 'select count(*) as n from hourly' --schedule hours --every 1s")
    listed = json.loads(cli("schedule list b.cube --format json").stdout)
    assert [(row["name"], row["every"]) for row in listed] == [("hourly", "1s"), ("hours", "1s")]
    assert building.sql("from hours").n[0] == 9

    command = [sys.executable, "-m", "streamcube", "schedule", "run", "b.cube"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as runner:
        try:
            later = {"time": ["2024-03-01 10:00"], "floor": "4", "room": "a", "heat": 1.0}
            building.ingest(pd.DataFrame(later))
            deadline = time.monotonic() + 120
            while building.sql("from hours").n[0] != 10:
                assert runner.poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
        finally:
            runner.terminate()
    assert runner.returncode == 0


def test_schedule_flags_go_together(cli, building):
    assert "needs --every" in cli("query b.cube --schedule s", code=2).stderr
    assert "go with --schedule" in cli("query b.cube --every 1s", code=2).stderr
