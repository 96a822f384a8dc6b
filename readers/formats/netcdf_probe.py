"""Tries a NetCDF-4 file, in a child process that ends if the file holds it up.

The HDF5 library loops or crashes on some damaged files, and follows links to any other file.
"""

import faulthandler
import math
import os
from collections.abc import Iterator
from typing import Any

_DAMAGED = "Cannot read {} as NetCDF; is it complete?"
_REFERS_OUTSIDE = "{} refers to other files. Send one that holds all its data."
_STRINGS_PER_STEP = 100_000


def probe(path: str, seconds: float, most_cells: int | None) -> str | None:
    """What is wrong, if anything, with {} for the name of the file.

    An upload, for which `most_cells` is given, has `seconds` in all. Others have it for each step.
    """
    os.environ["HDF5_USE_FILE_LOCKING"] = "FALSE"  # The caller may have the file open.
    import netCDF4

    faulthandler.dump_traceback_later(seconds, exit=True)
    try:
        if (fault := _check_links(path)) and most_cells is not None:
            return fault
        with netCDF4.Dataset(path) as root:
            for _ in _read_heaps(root, most_cells):
                if most_cells is None:
                    faulthandler.dump_traceback_later(seconds, exit=True)
    except ImportError:
        raise
    except Exception:
        return _DAMAGED
    finally:
        faulthandler.cancel_dump_traceback_later()
    return fault


def _check_links(path: str) -> str | None:
    """Unlike opening it as NetCDF, listing its links opens no other file."""
    import h5py

    def check(name: str, link: Any) -> str | None:
        if not isinstance(link, h5py.HardLink):
            return None if isinstance(link, h5py.SoftLink) else _REFERS_OUTSIDE
        if isinstance(found := file[name], h5py.Dataset):
            if found.is_virtual or found.external:
                return _REFERS_OUTSIDE
            found.id.get_storage_size()  # This walks the index of chunks, which has no checksums.
        return None

    try:
        with h5py.File(path, "r") as file:
            return file.visititems_links(check)
    except Exception:
        return _DAMAGED


def _read_heaps(group: Any, most_cells: int | None) -> Iterator[Any]:
    """Attributes and strings are kept without checksums. What is too large is refused later."""
    for owner in (group, *group.variables.values()):
        yield from map(owner.getncattr, owner.ncattrs())
    for variable in group.variables.values():
        if variable.dtype is str and variable.size <= (most_cells or math.inf):
            rows, *rest = variable.shape or (1,)
            step = max(1, _STRINGS_PER_STEP // max(1, math.prod(rest)))
            for begin in range(0, rows, step):
                yield variable[slice(begin, begin + step) if variable.shape else ...]
    for inner in group.groups.values():
        yield from _read_heaps(inner, most_cells)
