"""A program that tries a NetCDF-4 file, and answers with its exit status.

The HDF5 library loops or crashes on some damaged files, and follows links to any other file.
"""

import ctypes
import faulthandler
import os
import sys
from typing import Any

FINE, DAMAGED, REFERS_OUTSIDE, CANNOT_TELL = 0, 1, 3, 4

_LONGEST_LIFE_SECONDS = 60  # In case the process that waits for this one is killed.
_HARD_LINK, _SOFT_LINK = 0, 1
_DATASET = 5
_VIRTUAL_LAYOUT = 3
_BYTES_PER_CELL = 8
_ID = ctypes.c_int64
_VISITOR = ctypes.CFUNCTYPE(
    ctypes.c_int, _ID, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int), ctypes.c_void_p
)


def _try(path: str, most_bytes: int) -> int:
    import netCDF4

    try:
        # Through netCDF4's extension, to get the copy of the library that it uses.
        hdf5 = ctypes.CDLL(vars(netCDF4)["_netCDF4"].__file__)
        for function in (hdf5.H5Fopen, hdf5.H5Oopen, hdf5.H5Dget_create_plist):
            function.restype = _ID
        hdf5.H5Lvisit2.restype = ctypes.c_int
    except (OSError, AttributeError, KeyError):
        return CANNOT_TELL
    if status := _check_links(hdf5, path):
        return status
    with netCDF4.Dataset(path) as root:
        _read_heaps(root, most_bytes)
    return FINE


def _check_links(hdf5: Any, path: str) -> int:
    """HDF5's own listing opens no other file, as opening this one as NetCDF would."""

    def check(group: int, name: bytes, link_type: Any, _: object) -> int:
        if link_type[0] == _HARD_LINK:
            return _check_storage(hdf5, _ID(group), name)
        return FINE if link_type[0] == _SOFT_LINK else REFERS_OUTSIDE

    opened = _ID(hdf5.H5Fopen(os.fsencode(path), 0, _ID(0)))
    status = hdf5.H5Lvisit2(opened, 0, 0, _VISITOR(check), None)
    hdf5.H5Fclose(opened)
    return DAMAGED if status < 0 else int(status)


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
    finally:
        hdf5.H5Oclose(found)
    if layout < 0 or files < 0:
        return DAMAGED
    return REFERS_OUTSIDE if layout >= _VIRTUAL_LAYOUT or files else FINE


def _read_heaps(group: Any, most_bytes: int) -> None:
    """Attributes and strings are kept without checksums. What is too large is refused later."""
    for owner in (group, *group.variables.values()):
        for name in owner.ncattrs():
            owner.getncattr(name)
    for variable in group.variables.values():
        if variable.dtype is str and variable.size * _BYTES_PER_CELL <= most_bytes:
            variable[...]
    for inner in group.groups.values():
        _read_heaps(inner, most_bytes)


if __name__ == "__main__":
    faulthandler.dump_traceback_later(_LONGEST_LIFE_SECONDS, exit=True)
    sys.exit(_try(sys.argv[1], int(sys.argv[2])))
