"""This process's host, and the memory and cores that it can use there."""

import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow as pa

_CONTROL_GROUPS = Path("/sys/fs/cgroup")
_OWN_GROUPS = Path("/proc/self/cgroup")
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
# By the controller of each version of control groups: the limit, the usage, and idle file cache.
_ACCOUNTS = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def free_memory() -> int:
    """In bytes: what the host has free, or less under the limit of a container or a service."""
    free = int(psutil.virtual_memory().available)
    for group, (limit, usage, idle) in _memory_groups():
        with suppress(OSError, ValueError, KeyError):  # no such limit
            statistics = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
            used = int((group / usage).read_text()) - int(statistics[idle])
            free = min(free, int((group / limit).read_text()) - used)
    return max(free, 0)


def give_back_memory() -> None:
    """Allocators keep what each thread has freed, so a service would grow by every peak."""
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()  # which NumPy uses


def _memory_groups() -> Iterator[tuple[Path, tuple[str, str, str]]]:
    """This process's control group, and those above it, whose limits hold too."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller in _ACCOUNTS:
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                yield _CONTROL_GROUPS / controller / group, _ACCOUNTS[controller]


def host_id() -> str:
    """The same for processes that can share memory: containers differ in name, not in kernel."""
    return _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else socket.gethostname()


def cores() -> int:
    from dask.system import CPU_COUNT  # a small query ends sooner than Dask is imported

    return int(CPU_COUNT)
