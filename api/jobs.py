"""A query that runs in the background."""

import math
from typing import Any

import pandas as pd

from streamcube.backends.protocol import Submitted
from streamcube.cube.arguments import number
from streamcube.cube.calls import Checked
from streamcube.notebooks import job_html


class Job(Checked):
    """A query that runs in the background, from `submit()`."""

    def __init__(self, submitted: Submitted) -> None:
        self._submitted = submitted

    @property
    def status(self) -> str:
        """One of "running", "finished", "failed" and "cancelled"."""
        return self._submitted.state()["status"]

    @property
    def progress(self) -> float:
        """From 0 to 1. It never falls."""
        return self._submitted.state()["progress"]

    @property
    def stats(self) -> dict[str, Any]:
        """Tasks and seconds so far; once finished, also rows and the query's own measures."""
        return self._submitted.state()["stats"]

    def result(self, timeout: float | None = None) -> pd.DataFrame:
        """Wait for its frame, or raise its error. After `timeout` seconds, raise TimeoutError."""
        self._submitted.wait(math.inf if timeout is None else number("timeout", timeout))
        if self.status == "running":
            raise TimeoutError(f"The job is still running after {timeout} seconds.")
        return self._submitted.result()

    def cancel(self) -> None:
        """Stop the job, unless it has ended. Tasks that are under way are abandoned."""
        self._submitted.cancel()

    def __repr__(self) -> str:
        return "<Job {status}, {progress:.0%}>".format_map(self._submitted.state())

    def _repr_html_(self) -> str:
        return job_html(self._submitted.state())
