"""What the NetCDF library lets pass: files cut short, and files that point to other files."""

import ctypes
import math
import os
from collections.abc import Iterator
from typing import IO, Any

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.readers.formats.request import File

_TYPE_BYTES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))
_HARD_LINK, _SOFT_LINK = 0, 1
_DATASET = 5
_VIRTUAL_LAYOUT = 3
_ID = ctypes.c_int64


def refuse_truncated(file: File) -> None:
    """The library fills what a classic file lacks with zeros."""
    size = file.stored.stat().st_size
    with file.stored.open("rb") as opened:
        try:
            is_whole = _Header(opened, size).needed_bytes() <= size
        except (EOFError, LookupError):
            is_whole = False
    if not is_whole:
        raise StreamCubeError(
            f"{file.name} is shorter than its NetCDF header says; is it complete? "
            "Copy or download it again."
        )


class _Header:
    """Of the classic format, in its versions 1, 2 and 5."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._size = file, size
        version = file.read(4)[3]
        self._count_bytes = 8 if version == 5 else 4
        self._offset_bytes = 4 if version == 1 else 8

    def needed_bytes(self) -> int:
        records = self._count()
        if records == 256**self._count_bytes - 1:  # Written as a stream, with no count.
            records = 0
        lengths = [self._count() for _ in self._named_entries()]
        self._skip_attributes()
        fixed: list[tuple[int, int]] = []
        per_record: list[tuple[int, int]] = []
        for _ in self._named_entries():
            shape = [lengths[self._count()] for _ in range(self._count())]
            self._skip_attributes()
            size = _TYPE_BYTES[self._number(4)] * math.prod(filter(None, shape))
            self._count()
            (per_record if 0 in shape else fixed).append((self._number(self._offset_bytes), size))
        sizes = [size for _, size in per_record]
        record = sum(sizes if len(sizes) == 1 else map(_padded, sizes))
        ends = [begin + (records - 1) * record + size for begin, size in per_record if records]
        return max([0, *ends, *(begin + size for begin, size in fixed)])

    def _number(self, size: int) -> int:
        if len(read := self._file.read(size)) < size:
            raise EOFError
        return int.from_bytes(read)

    def _count(self) -> int:
        return self._number(self._count_bytes)

    def _skip(self, size: int) -> None:
        if size > self._size:
            raise EOFError
        self._file.seek(_padded(size), os.SEEK_CUR)

    def _named_entries(self) -> Iterator[int]:
        self._number(4)
        for entry in range(self._count()):
            self._skip(self._count())
            yield entry

    def _skip_attributes(self) -> None:
        for _ in self._named_entries():
            self._skip(_TYPE_BYTES[self._number(4)] * self._count())


def _padded(size: int) -> int:
    return (size + 3) // 4 * 4


def refuse_outside_references(file: File) -> None:
    """An HDF5 link or dataset may name any file, which opening it as NetCDF would then read.

    HDF5's own listing follows neither. Call this with the library's lock held.
    """
    hdf5 = _hdf5(file)
    opened = _ID(hdf5.H5Fopen(os.fsencode(file.stored), 0, _ID(0)))
    if opened.value < 0:
        raise StreamCubeError(f"Cannot read {file.name} as NetCDF; is it complete?")

    @ctypes.CFUNCTYPE(
        ctypes.c_int, _ID, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int), ctypes.c_void_p
    )
    def stops_at(group: int, name: bytes, link_type: Any, _: object) -> int:
        if link_type[0] != _HARD_LINK:
            return int(link_type[0] != _SOFT_LINK)
        return int(_is_stored_outside(hdf5, _ID(group), name))

    try:
        outcome = hdf5.H5Lvisit2(opened, 0, 0, stops_at, None)
    finally:
        hdf5.H5Fclose(opened)
    if outcome:
        raise StreamCubeError(
            f"{file.name} refers to other files, or is damaged. Send one that holds all its data."
        )


def _hdf5(file: File) -> Any:
    """The copy of the library that netCDF4 itself uses."""
    import netCDF4

    try:
        hdf5 = ctypes.CDLL(vars(netCDF4)["_netCDF4"].__file__)
        for function in (hdf5.H5Fopen, hdf5.H5Oopen, hdf5.H5Dget_create_plist):
            function.restype = _ID
        hdf5.H5Lvisit2.restype = ctypes.c_int
    except (OSError, AttributeError, KeyError) as error:
        raise StreamCubeError(
            f"{file.name} is NetCDF-4, which cannot be checked for links to other files on this "
            "system. Send it as classic NetCDF or Parquet."
        ) from error
    hdf5.H5Eset_auto2(_ID(0), None, None)
    return hdf5


def _is_stored_outside(hdf5: Any, group: Any, name: bytes) -> bool:
    found = _ID(hdf5.H5Oopen(group, name, _ID(0)))
    if found.value < 0:
        return True
    try:
        if hdf5.H5Iget_type(found) != _DATASET:
            return False
        settings = _ID(hdf5.H5Dget_create_plist(found))
        layout, files = hdf5.H5Pget_layout(settings), hdf5.H5Pget_external_count(settings)
        hdf5.H5Pclose(settings)
        return not 0 <= layout < _VIRTUAL_LAYOUT or files != 0
    finally:
        hdf5.H5Oclose(found)
