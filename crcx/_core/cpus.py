"""How many CPUs this process can use."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath


def available_cpus() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(allowed, quota()))


@cache
def quota(root: Path = Path("/")) -> float:
    """A container's share of CPU time, in CPUs: the least of this process's control group and those above it."""
    groups = [PurePosixPath("/")]
    least = math.inf
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                groups += [PurePosixPath(path), *PurePosixPath(path).parents]
    for group in set(groups):
        name = str(group).lstrip("/")
        version_2 = root / "sys/fs/cgroup" / name
        version_1 = root / "sys/fs/cgroup/cpu" / name
        for files in ([version_2 / "cpu.max"], [version_1 / "cpu.cfs_quota_us", version_1 / "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no such file, or "max" for no limit
                time, period = (int(word) for file in files for word in file.read_text().split())
                least = min(least, time / period) if time > 0 and period > 0 else least
    return least
