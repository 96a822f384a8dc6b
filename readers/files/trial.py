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

    def starts(self, program: str) -> bool:
        """Whether it prints "ready". Embedded in another program, Python may fail to run it."""
        if program in self._processes:
            return True
        with suppress(OSError):
            process = self._processes[program] = subprocess.Popen(
                [sys.executable or "", "-P", program],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
            )
            if any(line.strip().endswith(b"ready") for line in process.stdout or ()):
                return True
        _end(self._processes)
        return False

    def ask(self, program: str, question: Any) -> Any:
        """Once started, it answers a line of JSON with another. None if it ended instead."""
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
