"""Declares Numba kernels, caches their machine code, and tells the user while they compile.

Decorate a plain loop over arrays with `entry` if Python calls it, and with `helper` if only other
kernels do. Both run as ordinary Python under `NUMBA_DISABLE_JIT=1`.

This is the only file that uses private names of Numba. There are two, each with its measured
reason: the option `_nrt`, and the subclass `_KernelCache`.
"""

import gc
import hashlib
import os
import pickle
import re
import stat
import sys
import tempfile
import threading
from collections import defaultdict
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, event
from numba.core.runtime import rtsys
from numba.extending import is_jitted, register_jitable

NOTICE = "streamcube: compiling kernels, which takes some seconds on first use."
MOST_SECONDS_UNCOMPILED = 0.1
"""How long a process may spend on the slow way to a kernel's result, before it takes the kernel."""
_IMPORT = re.compile(r"^from (streamcube[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_UNREADABLE = OSError, EOFError, pickle.UnpicklingError, ImportError, AttributeError
"""What a cache file raises if it is cut short, or names a class that has since been moved."""
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH
_spent: dict[Any, float] = defaultdict(float)
_configuring = threading.Lock()


def entry(function: Any = None, /, *, allocates: bool = False, **options: Any) -> Any:
    """Declare a kernel that Python calls. It is cached on disk, and releases the GIL.

    Only one that `allocates` may make or return arrays and lists. `options` are those of `njit`.
    """
    if function is None:
        return partial(entry, allocates=allocates, **options)
    kernel = numba.njit(function, nogil=True, **_options(allocates), **options)
    if is_jitted(kernel) and (root := _cache_root()):
        with suppress(OSError, RuntimeError):  # With nowhere to write, each process compiles.
            folder = root / _fingerprint(function.__code__.co_filename)
            kernel._cache = _KernelCache(function, folder)
    return kernel


def helper(function: Any = None, /, *, allocates: bool = False, **options: Any) -> Any:
    """Declare a function that kernels call. It is compiled into them, and stays plain Python."""
    declare = register_jitable(**_options(allocates), **options)
    return declare if function is None else declare(function)


def _options(allocates: bool) -> dict[str, Any]:
    # Counting references where nothing is allocated slows the scan of a remote write by 80%.
    return {"error_model": "numpy", "_nrt": allocates, "no_cfunc_wrapper": True}


summing = partial(helper, fastmath={"reassoc", "contract"})
"""Declares a helper that may add in any order."""
inlined = partial(helper, forceinline=True, fastmath={"contract"})
"""Declares a helper that becomes part of its caller's loop."""


def worth_compiling(kernel: Any, seconds: float) -> bool:
    """Whether to call a kernel, if the same result takes about `seconds` without it.

    Small data then needs no compiler: a first answer takes 2.7 s, and would otherwise take 9.5 s.
    """
    if not is_jitted(kernel) or kernel.signatures:
        return True
    _spent[kernel] += seconds
    return _spent[kernel] > MOST_SECONDS_UNCOMPILED


def compiled_or_plain(kernel: Any, seconds: float) -> Any:
    """The kernel if it is `worth_compiling`, and otherwise its Python source."""
    return kernel if worth_compiling(kernel, seconds) else kernel.py_func


class _KernelCache(caching.FunctionCache):
    """Numba's cache, in a given folder and with quicker loading.

    Before it loads a kernel, Numba imports all that it can compile, SciPy too. That takes a new
    process's first answer from 1.05 s to 1.37 s, and no public setting avoids it. A full disk or a
    truncated file costs a compilation here, and not the user's answer.
    """

    def __init__(self, function: Any, folder: Path) -> None:
        folder.mkdir(0o700, exist_ok=True)
        with _configuring:  # The setting is read once, here, and other libraries keep theirs.
            theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
            try:
                super().__init__(function)
            finally:
                numba.config.CACHE_DIR = theirs

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except _UNREADABLE:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(*_UNREADABLE):
            super().save_overload(signature, compiled)


@cache
def _fingerprint(path: str) -> str:
    """A hash of a file of kernels and of all that they may have compiled into them.

    Numba notices edits only to a kernel's own file, and not to its callees or their constants.
    """
    paths = [path]
    for own in paths:
        if __name__ in _source(own):  # It has kernels, so what it imports counts too.
            paths += [other for other in _imported_by(own) if other not in paths]
    return hashlib.sha256("".join(map(_source, paths)).encode()).hexdigest()[:16]


@cache
def _source(path: str) -> str:
    return Path(path).read_text(encoding="utf-8")


@cache
def _imported_by(path: str) -> list[str]:
    """The files of this package that a file imports from, each once."""
    modules: dict[Any, None] = {}
    for package, names in _IMPORT.findall(_source(path)):
        for name in re.findall(r"\w+", names):
            modules[sys.modules.get(f"{package}.{name}") or sys.modules.get(package)] = None
    return [str(module.__file__) for module in modules if module]


@cache
def _cache_root() -> Path | None:
    """The first that can be written of Numba's folder, the package's, and two private ones."""
    shared = [Path(numba.config.CACHE_DIR, "streamcube")] if numba.config.CACHE_DIR else []
    for folder in (*shared, Path(__file__).parent / "__pycache__" / "kernels"):
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            return _writable(folder)
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    with suppress(OSError):
        return _writable(_private(Path(home, "streamcube")))
    with suppress(OSError):
        user = os.getuid() if hasattr(os, "getuid") else ""
        return _writable(_private(Path(tempfile.gettempdir(), f"streamcube-{user}")))
    return None


def _writable(folder: Path) -> Path:
    tempfile.TemporaryFile(dir=folder).close()
    return folder


def _private(folder: Path) -> Path:
    """Make a folder that only this user can write, since whoever writes a kernel runs code."""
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
    return folder


def _keeps_entries(folder: os.stat_result) -> bool:
    """Whether no other user can swap what is ours in it."""
    is_shared = folder.st_mode & _OTHERS_WRITE and not folder.st_mode & stat.S_ISVTX
    return folder.st_uid in (0, os.getuid()) and not is_shared


class _WhileCompiling(event.Listener):
    """Prints `NOTICE` when the first of our kernels is compiled, and holds off garbage collection,
    which takes a tenth of the compiler's time. Numba calls it under a lock."""

    has_spoken = False
    paused_for: Any = None

    def on_start(self, compiling: Any) -> None:
        kernel = compiling.data["dispatcher"]
        if not str(kernel.py_func.__module__).startswith("streamcube."):
            return
        if gc.isenabled():
            self.paused_for = kernel
            gc.disable()
        if not self.has_spoken:
            self.has_spoken = True
            with suppress(OSError, ValueError, AttributeError):  # closed, or there is none
                sys.stderr.write(NOTICE + "\n")
                sys.stderr.flush()

    def on_end(self, compiling: Any) -> None:
        if compiling.data["dispatcher"] is self.paused_for:
            self.paused_for = None
            gc.enable()


event.register("numba:compile", _WhileCompiling())
