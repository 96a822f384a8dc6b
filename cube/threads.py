"""Threads that never hold up the end of the program, and settings that hold in just one."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")


def in_thread(call: Callable[[], T]) -> Future[T]:
    """Start a call that may never return. At exit, Python would wait for a pool's thread."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


def is_exiting() -> bool:
    """Whether the program is ending. Thread pools refuse work first, long before `atexit` runs."""
    try:
        ThreadPoolExecutor(1).submit(int)
    except RuntimeError:
        return True
    return False


@contextmanager
def setting(variable: ContextVar[Any], value: T) -> Iterator[T]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)
