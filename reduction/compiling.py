"""Where Numba keeps our kernels, how it loads them, and a word to the user while it compiles.

Each package that has kernels imports this first. Other libraries' kernels are left alone.
"""

import atexit
import hashlib
import os
import pickle
import shutil
import stat
import sys
import tempfile
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from numba import njit
from numba.core import caching, event
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys

NOTICE = "streamcube: compiling kernels, which takes some seconds on first use."
MOST_SECONDS_UNCOMPILED = 0.1
"""How long a process may spend on the slow way to a kernel's result, before it takes the kernel."""
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH
_spent: dict[Any, float] = defaultdict(float)


# For code that allocates nothing: counting references would cost time to run and to compile.
entry = njit(nogil=True, cache=True, error_model="numpy", _nrt=False)
"""Declares a kernel that Python calls."""
helper = njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
"""Declares one that only kernels call."""


def can_wait(kernel: Any, seconds: float) -> bool:
    """Whether to spend about `seconds` in Python instead, so that small data needs no compiler."""
    if getattr(kernel, "signatures", True):
        return False
    _spent[kernel] += seconds
    return _spent[kernel] <= MOST_SECONDS_UNCOMPILED


def quickest(kernel: Any, seconds: float) -> Any:
    """A kernel that calls no other; or its source, if that takes `seconds` and it `can_wait`."""
    return kernel.py_func if can_wait(kernel, seconds) else kernel


@cache
def private_folder() -> Path | None:
    """A folder that only this user can write, since whoever writes a kernel there runs code."""
    user = os.getuid() if hasattr(os, "getuid") else ""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    with suppress(OSError):
        return _made_private(Path(home, "streamcube"))
    with suppress(OSError):
        return _made_private(Path(tempfile.gettempdir(), f"streamcube-{user}"))
    with suppress(OSError):  # someone else has taken that name
        folder = tempfile.mkdtemp(prefix="streamcube-")
        atexit.register(_remove, folder, os.getpid())
        return _made_private(Path(folder))
    return None


def _made_private(folder: Path) -> Path:
    if not folder.is_absolute():
        raise FileNotFoundError(folder)
    folder = folder.parent.resolve() / folder.name
    folder.parent.mkdir(0o700, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)
    if hasattr(os, "getuid"):
        own, *above = (path.lstat() for path in (folder, *folder.parents))
        is_own = own.st_uid == os.getuid() and stat.S_ISDIR(own.st_mode)
        if not is_own or own.st_mode & _OTHERS_WRITE or not all(map(_keeps_entries, above)):
            raise PermissionError(folder)
    tempfile.TemporaryFile(dir=folder).close()
    return folder


def _keeps_entries(folder: os.stat_result) -> bool:
    """Whether no other user can swap what is ours in it."""
    is_shared = folder.st_mode & _OTHERS_WRITE and not folder.st_mode & stat.S_ISVTX
    return folder.st_uid in (0, os.getuid()) and not is_shared


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


class _PrivateLocator(caching.InTreeCacheLocator):
    def __init__(self, function: Any, source: str) -> None:
        super().__init__(function, source)
        if (folder := private_folder()) is None:
            raise RuntimeError("no folder can be written")
        self._cache_path = str(folder / self.get_suitable_cache_subpath(source))

    def ensure_cache_path(self) -> None:
        os.makedirs(self._cache_path, 0o700, exist_ok=True)


class _KernelFiles(caching.CompileResultCacheImpl):
    _locator_classes = (
        caching.UserProvidedCacheLocator,
        caching.InTreeCacheLocator,
        _PrivateLocator,
    )


class _KernelCache(caching.FunctionCache):
    """A full disk, or a file cut short, costs a compilation and not the user's answer."""

    _impl_class = _KernelFiles

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all that it can compile, SciPy too, which takes half a second.
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except (OSError, EOFError, pickle.UnpicklingError):
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            super().save_overload(signature, compiled)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Numba notices edits only to a kernel's own file, and not to those of its callees."""
        lenders = _lenders(self._py_func.__module__) - {self._py_func.__module__}
        return *super()._index_key(signature, codegen), *map(_source_hash, sorted(lenders))


@cache
def _lenders(name: str) -> set[str]:
    """A module, and those of our modules with compiled code from which it takes anything."""
    found, waiting = {name}, [name]
    while waiting:
        for value in list(vars(sys.modules[waiting.pop()]).values()):
            home = value.__name__ if isinstance(value, ModuleType) else _home_of(value)
            if home.startswith("streamcube.") and home not in found and _has_kernels(home):
                found.add(home)
                waiting.append(home)
    return found


def _home_of(value: object) -> str:
    return str(getattr(value, "__module__", ""))


def _has_kernels(name: str) -> bool:
    kinds = map(type, list(vars(sys.modules[name]).values()))
    return any(_home_of(kind).startswith("numba.") for kind in kinds)


@cache
def _source_hash(name: str) -> str:
    return hashlib.sha256(Path(str(sys.modules[name].__file__)).read_bytes()).hexdigest()


class _Announcer(event.Listener):
    has_spoken = False

    def on_start(self, compiling: Any) -> None:
        if not self.has_spoken and _is_ours(compiling.data["dispatcher"]):
            self.has_spoken = True
            with suppress(OSError, ValueError, AttributeError):  # closed, or there is none
                sys.stderr.write(NOTICE + "\n")
                sys.stderr.flush()

    def on_end(self, compiling: Any) -> None:
        pass


def _is_ours(kernel: Any) -> bool:
    return _home_of(kernel.py_func).startswith("streamcube.")


def _enable_caching(kernel: Any, numbas_own: Any = Dispatcher.enable_caching) -> None:
    if not _is_ours(kernel):
        numbas_own(kernel)
        return
    with suppress(RuntimeError):  # With nowhere to write, each process compiles for itself.
        kernel._cache = _KernelCache(kernel.py_func)


Dispatcher.enable_caching = _enable_caching  # type: ignore[method-assign, assignment]
event.register("numba:compile", _Announcer())
