"""How any command ends: errors, warnings, a closed pipe and Ctrl-C."""

import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from streamcube.cube.errors import StreamCubeError

# What a shell reports for a process that SIGINT or SIGPIPE ended.
INTERRUPTED = 130
PIPE_CLOSED = 141


class Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        with _ending_on_interrupt(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            try:
                super().invoke(ctx)
                sys.stdout.flush()
            except BrokenPipeError:
                _discard_output()
                ctx.exit(PIPE_CLOSED)
            except StreamCubeError as error:
                command = self.commands[ctx.invoked_subcommand or ""]
                raise click.ClickException(f"{error}{_flag_hint(str(error), command)}") from None
            except OSError as error:
                _discard_output()
                place = f": {error.filename}" if error.filename else ""
                raise click.ClickException(f"{error.strerror or error}{place}") from None


def tell(message: str) -> None:
    """Say something that is no part of the result."""
    print(message, file=sys.stderr, flush=True)


@contextmanager
def _ending_on_interrupt() -> Iterator[None]:
    """Goes by the signal, since DuckDB and Numba turn KeyboardInterrupt into other errors."""
    pressed = False

    def interrupt(*_: object) -> None:
        nonlocal pressed
        pressed = True
        raise KeyboardInterrupt

    listens = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if listens:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    except BaseException as error:
        if not (pressed or isinstance(error, KeyboardInterrupt)):
            raise
        tell("Interrupted.")
        raise click.exceptions.Exit(INTERRUPTED) from None
    finally:
        if listens:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    tell(f"Warning: {message}")


def _discard_output() -> None:
    """Output that could not be written would fail again, noisily, as Python exits."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _flag_hint(message: str, command: click.Command) -> str:
    """The library's messages name its arguments, as in `dayfirst=True`."""
    flags = {
        flag.removeprefix("--").replace("-", "_"): " or ".join([flag, *option.secondary_opts])
        for option in command.params
        for flag in option.opts
        if flag.startswith("--")
    }
    named = dict.fromkeys(re.findall(r"(?<![\w/'])(\w+)=", message))
    hints = [f"{name}= is {flags[name]}" for name in named if name in flags]
    return f"\nOn the command line, {'; '.join(hints)}." if hints else ""
