"""Runs a function in a child process, for a library that may hang or crash on a damaged file."""

import os
import pickle
import subprocess
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


class CannotIsolate(Exception):
    """The process does not start, as when Python is embedded in another program."""


class Crashed(Exception):
    """The process ended before it answered."""


class ChildProcesses:
    """One for each module. They last for an ingest, so a thousand files pay for one start.

    Those of `multiprocessing` would either fork our threads or run the user's script again.
    """

    def __init__(self) -> None:
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        weakref.finalize(self, _end, self._processes)

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Returns or raises what the function does."""
        process = self._processes.get(function.__module__) or self._start(function.__module__)
        assert process.stdin and process.stdout
        try:
            pickle.dump((function, arguments), process.stdin)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            _end(self._processes)
            raise Crashed from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _start(self, module: str) -> subprocess.Popen[bytes]:
        with suppress(OSError):
            process = self._processes[module] = subprocess.Popen(
                [sys.executable or "", "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            if any(line.strip().endswith(b"ready") for line in process.stdout or ()):
                return process
        _end(self._processes)
        raise CannotIsolate


def _end(processes: dict[str, subprocess.Popen[bytes]]) -> None:
    while processes:
        with suppress(OSError), processes.popitem()[1] as process:
            process.kill()


def _serve() -> None:
    print("ready", flush=True)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints is no answer.
    while True:
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            pickle.dump(function(*arguments), answers)
        except Exception as error:
            pickle.dump(error, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
