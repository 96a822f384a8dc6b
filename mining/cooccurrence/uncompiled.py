"""Runs kernels that call others as plain Python, for work that is quicker done than compiled."""

import time
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

from numba.core.dispatcher import Dispatcher


class OutOfTime(Exception):
    pass


class Uncompiled:
    """Calls kernels until this thread has spent `seconds`. They name their callees as globals."""

    def __init__(self, seconds: float) -> None:
        self._deadline = time.thread_time() + seconds
        self._twins: dict[Any, Callable[..., Any]] = {}

    def __call__(self, kernel: Any, *arguments: Any) -> Any:
        if time.thread_time() > self._deadline:
            raise OutOfTime
        if kernel not in self._twins:
            source = kernel.py_func
            names = {
                name: partial(self, value) if isinstance(value, Dispatcher) else value
                for name, value in source.__globals__.items()
            }
            self._twins[kernel] = FunctionType(source.__code__, names)
        return self._twins[kernel](*arguments)
