"""A process that tries files first, for a library that may hang or crash on a damaged one."""

import json
import subprocess
import sys
import weakref
from contextlib import suppress
from typing import Any


class Trial:
    """It lasts for one ingest, so that a thousand files pay for one start."""

    def __init__(self) -> None:
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        weakref.finalize(self, _end, self._processes)

    def ask(self, program: str, question: Any) -> Any:
        """The program answers a line of JSON with another. None if it ended instead."""
        if program not in self._processes:
            self._processes[program] = subprocess.Popen(
                [sys.executable, "-P", program],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
            )
        process = self._processes[program]
        assert process.stdin and process.stdout
        with suppress(OSError, ValueError):
            process.stdin.write(json.dumps(question).encode() + b"\n")
            return json.loads(process.stdout.readline())
        _end(self._processes)
        return None


def _end(processes: dict[str, subprocess.Popen[bytes]]) -> None:
    while processes:
        with processes.popitem()[1] as process:
            process.kill()
