"""Limits on SQL that comes from a stranger. This file imports little, for `sandbox`'s process."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import duckdb

from streamcube.cube.errors import StreamCubeError

SECONDS = 20.0
MEMORY_BYTES = 1 << 30
LONGEST_TEXT = 100_000
"""SQL is parsed outside the sandbox, which can take over a kilobyte for each character."""


@contextmanager
def confined(connection: duckdb.DuckDBPyConnection, paths: Iterable[str] = ()) -> Iterator[None]:
    """From here on the connection opens no file but `paths`, and has limited time and memory."""
    connection.execute("set allowed_paths = ?::text[]", [list(paths)])
    connection.execute(
        f"set memory_limit = '{MEMORY_BYTES}B'; set temp_directory = '';"
        "set enable_external_access = false; set lock_configuration = true"
    )
    timer = threading.Timer(SECONDS, connection.interrupt)
    timer.daemon = True
    timer.start()
    try:
        yield
    except duckdb.InterruptException:
        raise too_slow() from None
    except duckdb.OutOfMemoryException:
        raise too_large() from None
    finally:
        timer.cancel()


def too_slow() -> StreamCubeError:
    return StreamCubeError(
        f"The query was stopped at the service's time limit of {SECONDS:g} seconds. "
        "Select less, or use a view, which has no time limit."
    )


def too_large() -> StreamCubeError:
    return StreamCubeError(
        f"The query was stopped at the service's memory limit of {MEMORY_BYTES >> 20:,} MB. "
        "Select less, or aggregate."
    )
