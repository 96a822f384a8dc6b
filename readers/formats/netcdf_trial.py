"""A program that tries NetCDF-4 files, and ends if one holds it up.

The HDF5 library loops or crashes on some damaged files, and follows links to any other file.
"""

import ctypes
import faulthandler
import importlib
import json
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

FINE, DAMAGED, REFERS_OUTSIDE, CANNOT_TELL = range(4)

_HARD_LINK, _SOFT_LINK = 0, 1
_DATASET = 5
_VIRTUAL_LAYOUT = 3
_STRINGS_PER_STEP = 100_000
_ID = ctypes.c_int64
_VISITOR = ctypes.CFUNCTYPE(
    ctypes.c_int, _ID, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int), ctypes.c_void_p
)


@dataclass
class _Trial:
    path: str
    seconds: float
    most_cells: int | None
    """Given for a stranger's file, which has `seconds` in all. Others have that for each step."""
    verdict: int = FINE

    def run(self) -> int:
        import netCDF4

        faulthandler.dump_traceback_later(self.seconds, exit=True)
        if hdf5 := _library(netCDF4):
            self._visit_links(hdf5)
        else:
            self.verdict = CANNOT_TELL
        if self.verdict == FINE or self.most_cells is None:
            with self._step(), netCDF4.Dataset(self.path) as root:
                self._read_heaps(root)
        faulthandler.cancel_dump_traceback_later()
        return self.verdict

    @contextmanager
    def _step(self) -> Iterator[None]:
        if self.most_cells is None:
            faulthandler.dump_traceback_later(self.seconds, exit=True)
        try:
            yield
        except Exception:
            self.verdict = DAMAGED

    def _visit_links(self, hdf5: Any) -> None:
        """HDF5's own listing opens no other file, as opening this one as NetCDF would."""

        def check(group: int, name: bytes, link_type: Any, _: object) -> int:
            found = FINE if link_type[0] == _SOFT_LINK else REFERS_OUTSIDE
            if link_type[0] == _HARD_LINK:
                with self._step():
                    found = _check_storage(hdf5, _ID(group), name)
            self.verdict = self.verdict or found
            return 0

        opened = _ID(hdf5.H5Fopen(os.fsencode(self.path), 0, _ID(0)))
        if hdf5.H5Lvisit2(opened, 0, 0, _VISITOR(check), None) < 0:
            self.verdict = self.verdict or DAMAGED
        hdf5.H5Fclose(opened)

    def _read_heaps(self, group: Any) -> None:
        """Attributes and strings are kept without checksums. What is too large is refused later."""
        for owner in (group, *group.variables.values()):
            for name in owner.ncattrs():
                with self._step():
                    owner.getncattr(name)
        for variable in group.variables.values():
            if variable.dtype is str and variable.size <= (self.most_cells or math.inf):
                for part in _parts(variable.shape):
                    with self._step():
                        variable[part]
        for inner in group.groups.values():
            self._read_heaps(inner)


def _library(netcdf: Any) -> Any:
    """Through netCDF4's extension, to get the copy of HDF5 that it uses."""
    try:
        hdf5 = ctypes.CDLL(vars(netcdf)["_netCDF4"].__file__)
        for function in (hdf5.H5Fopen, hdf5.H5Oopen, hdf5.H5Dget_create_plist):
            function.restype = _ID
        hdf5.H5Lvisit2.restype = ctypes.c_int
    except (OSError, AttributeError, KeyError):
        return None
    return hdf5


def _check_storage(hdf5: Any, group: Any, name: bytes) -> int:
    found = _ID(hdf5.H5Oopen(group, name, _ID(0)))
    if found.value < 0:
        return DAMAGED
    try:
        if hdf5.H5Iget_type(found) != _DATASET:
            return FINE
        settings = _ID(hdf5.H5Dget_create_plist(found))
        layout, files = hdf5.H5Pget_layout(settings), hdf5.H5Pget_external_count(settings)
        hdf5.H5Pclose(settings)
        if layout < 0 or files < 0:
            return DAMAGED
        if layout >= _VIRTUAL_LAYOUT or files:
            return REFERS_OUTSIDE
        hdf5.H5Dget_storage_size(found)  # This walks the index of chunks, which has no checksums.
        return FINE
    finally:
        hdf5.H5Oclose(found)


def _parts(shape: tuple[int, ...]) -> Iterator[Any]:
    if not shape:
        return iter([...])
    step = max(1, _STRINGS_PER_STEP // max(1, math.prod(shape[1:])))
    return (slice(begin, begin + step) for begin in range(0, shape[0], step))


if __name__ == "__main__":
    os.environ["HDF5_USE_FILE_LOCKING"] = "FALSE"  # The caller may have the file open.
    importlib.import_module("netCDF4")
    print("ready", flush=True)
    for question in sys.stdin:
        print(_Trial(*json.loads(question)).run(), flush=True)
