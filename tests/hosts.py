"""Made-up metrics of a few hosts, whose series have different sets of tags, or none."""

import numpy as np
import pandas as pd

from streamcube.cluster.history import Entry
from streamcube.cube.batch import Batch, Tally
from streamcube.cube.ingest import ingest_batches
from streamcube.cube.series import label_table

START, MINUTE = pd.Timestamp("2024-01-01", tz="UTC"), pd.Timedelta("1min")
LEVELS = ["job", "instance"]
INSTANCES = ["", "db/1", "web1", "web2"]
ODD = '/a & b,{c="d"}/\\'
ODD_DISK = 'node/web1{kind="ssd",mount="/a & b,{c=\\"d\\"}/\\\\"}'


def series():
    """The measure and labels of each."""
    for instance in INSTANCES:
        host = {"job": "node", "instance": instance}
        yield "load", host
        for cpu in ("0", "1"):
            for mode in ("idle", "user"):
                yield "busy", host | {"cpu": cpu, "mode": mode}
        yield "disk", host | {"mount": "/"}
    yield "disk", {"job": "node", "instance": "web1"}
    yield "disk", {"job": "node", "instance": "web1", "mount": ODD, "kind": "ssd"}


def name(labels, levels=LEVELS):
    path = "/".join(labels[level].replace("/", "\\/") for level in levels)
    tags = ",".join(
        '{}="{}"'.format(tag, value.replace("\\", "\\\\").replace('"', '\\"'))
        for tag, value in sorted(labels.items())
        if tag not in levels and value
    )
    return path + (f"{{{tags}}}" if tags or not levels else "")


def readings(minutes=200, seed=0, members=None):
    """A row for each, with the name of its series. Those of one instance move together."""
    random, frames = np.random.default_rng(seed), []
    shared = {instance: random.normal(size=minutes) for instance in INSTANCES}
    for measure, labels in members or series():
        values = 20 + shared[labels["instance"]] + random.normal(0, 0.5, minutes)
        own = {"measure": measure, "value": values, "name": name(labels)}
        frames.append(pd.DataFrame({"time": START + MINUTE * np.arange(minutes), **labels, **own}))
    return pd.concat(frames, ignore_index=True)


def raised(frame, where, first, last, by=30):
    """With the rows that this query picks higher from one minute to another."""
    during = ((frame.time - START) // MINUTE).between(first, last)
    return frame.assign(value=frame.value + by * (during & frame.eval(where, engine="python")))


def load(cube, frame):
    """As a sender's: an empty level is kept, and every other label is a tag."""
    labels = frame.drop(columns=["time", "measure", "value", "name"]).fillna("")
    codes, distinct = pd.MultiIndex.from_frame(labels).factorize()
    sets = (dict(zip(labels, own, strict=True)) for own in distinct)
    table, codes = label_table(cube._store.schema, sets), codes.astype(np.int32)
    times, values = pd.DatetimeIndex(frame.time).as_unit("us").asi8, frame.value.to_numpy()
    batches = [
        Batch(measure, table, codes[rows], times[rows], values[rows], from_sender=True)
        for measure, rows in frame.groupby("measure").indices.items()
    ]
    with cube._engine.writing(Entry("ingest")) as session:
        ingest_batches(cube._store, session, batches, Tally())
    return cube
