"""Warnings for the user: at their own line of code, or gathered for the answer to a request."""

import inspect
import warnings
from collections.abc import Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar

from streamcube.cube.threads import setting

_OWN_PACKAGES = ("streamcube", "contextlib")
_gathered: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


def gathering_warnings() -> AbstractContextManager[list[str]]:
    """Unlike `warnings.catch_warnings`, this leaves other threads alone."""
    return setting(_gathered, [])


def warn(messages: Iterable[str]) -> None:
    if (gathered := _gathered.get()) is not None:
        gathered += messages
        return
    for message in messages:
        warnings.warn(message, stacklevel=_own_frames())


def _own_frames() -> int:
    """How many calls up from this one the user's code is."""
    frame, count = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _OWN_PACKAGES:
        frame, count = frame.f_back, count + 1
    return count
