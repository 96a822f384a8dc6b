"""Locks for work that may take long, so that the locks of commits are held only briefly.

They are taken in this order: `BUILDING_LOCK`, those of single tables and rules, those of commits.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from filelock import Timeout

from streamcube.cube.store.leases import named_lock
from streamcube.cube.store.store import Store, storage_errors

BUILDING_LOCK = "building"
"""Held while a new table is computed. Retention waits, as it cannot know what that will need."""


def lock_of(kind: str, name: str) -> str:
    """Any name makes a file's name, and case does not count."""
    digest = hashlib.sha256(name.casefold().encode(errors="replace")).hexdigest()
    return f"{kind}-{digest[:16]}"


@contextmanager
def if_free(store: Store, lock_names: Iterable[str]) -> Iterator[bool]:
    """Holds them all and gives True, unless another thread or process has one."""
    with ExitStack() as held:
        with storage_errors(store.folder):
            is_free = all(_take(store, name, held) for name in lock_names)
        if not is_free:
            held.close()
        yield is_free


def _take(store: Store, name: str, held: ExitStack) -> bool:
    try:
        held.enter_context(named_lock(store.folder, name).acquire(blocking=False))
    except Timeout:
        return False
    return True
