"""The memory and cores that this process can use. A container may allow less than its host has."""

from contextlib import suppress
from pathlib import Path

import psutil

_CONTROL_GROUPS = Path("/sys/fs/cgroup")
# For each version of control groups: the limit, the usage, and the statistic of idle file cache.
_ACCOUNTS = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "total_inactive_file"),
)


def free_memory() -> int:
    """In bytes: what the host has free, or less under a container's limit."""
    free = int(psutil.virtual_memory().available)
    for limit_file, usage_file, idle in _ACCOUNTS:
        with suppress(OSError, ValueError, KeyError):  # no such limit
            limit, usage = _CONTROL_GROUPS / limit_file, _CONTROL_GROUPS / usage_file
            statistics = dict(
                map(str.split, limit.with_name("memory.stat").read_text().splitlines())
            )
            used = int(usage.read_text()) - int(statistics[idle])
            free = min(free, int(limit.read_text()) - used)
    return max(free, 0)


def cores() -> int:
    from dask.system import CPU_COUNT  # a small query ends sooner than Dask is imported

    return int(CPU_COUNT)
