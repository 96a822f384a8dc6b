"""Importing this does once what every child would otherwise spend its first second on."""

import tempfile

import distributed  # noqa: F401
from faults import feed

with tempfile.TemporaryDirectory() as _folder, feed.create(_folder) as _cube:
    for _number in range(1, 4):
        _cube.ingest(feed.batch(_number))
    _cube.refresh()
    feed.batches_in(_cube)
