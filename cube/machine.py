"""The memory and cores that this process can use. A container may allow less than its host has."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

_CONTROL_GROUPS = Path("/sys/fs/cgroup")
_OWN_GROUP = Path("/proc/self/cgroup")
# For each version of control groups: the limit, the usage, and the statistic of idle file cache.
_ACCOUNTS = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "total_inactive_file"),
)
# Likewise, the files that hold a quota of processor time and its period.
_QUOTAS = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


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


@cache
def cores() -> int:
    """Dask knows this too, but takes longer to import than a small query takes."""
    has_affinity = hasattr(os, "sched_getaffinity")
    count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    for names in (*_QUOTAS, [f"{_own_group()}/cpu.max"]):
        with suppress(OSError, ValueError):  # no such limit
            text = " ".join((_CONTROL_GROUPS / name).read_text() for name in names)
            quota, period = map(int, text.split())
            if quota > 0:
                count = min(count, math.ceil(quota / period))
    return count


def _own_group() -> str:
    """A container sees its group as the root. A service of the host has one further down."""
    with suppress(OSError):
        return "." + _OWN_GROUP.read_text().strip().rpartition("::")[2]
    return "."
