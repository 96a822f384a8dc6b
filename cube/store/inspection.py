"""Looks for damaged derived files, without reading those that an earlier look found sound."""

import time
from contextlib import suppress
from pathlib import Path

from streamcube.cube.store.files import DERIVED, LAST_INSPECTION, DataFile
from streamcube.cube.store.snapshot import Snapshot

_CLOCK_NANOSECONDS = 2 * 10**9
"""The times of files may be this coarse."""


def damaged_derived_files(snapshot: Snapshot) -> list[DataFile]:
    """Damage that leaves a file's times alone is found once a query or `verify` has met it."""
    note, began = snapshot.folder / LAST_INSPECTION, time.time_ns() - _CLOCK_NANOSECONDS
    sound_at = 0
    with suppress(OSError, ValueError):
        sound_at = noted if (noted := int(note.read_bytes())) <= began else 0
    derived = (file for file in snapshot.files if file.kind in DERIVED and file.path)
    changed = [file for file in derived if not _is_untouched(snapshot.folder, file, sound_at)]
    damaged = snapshot.damaged(changed)
    if changed and not damaged:
        with suppress(OSError):  # a note that is lost or cut short only costs time
            note.write_bytes(b"%d" % began)
    return damaged


def _is_untouched(folder: Path, file: DataFile, since: int) -> bool:
    try:
        status = (folder / file.path).stat()
    except OSError:
        return False
    return status.st_size == file.size and max(status.st_mtime_ns, status.st_ctime_ns) < since
