"""How many threads llama.cpp should use. They wait for each other by spinning, so one too many is costly."""

import os
import sys
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int | None:
    """The physical cores that this process may use, within its CPU quota. None leaves it to llama.cpp."""
    if sys.platform != "linux":
        return None
    cpus = root / "sys/devices/system/cpu"
    cores = {_read(cpus / f"cpu{n}/topology/thread_siblings_list") or n for n in os.sched_getaffinity(0)}
    return max(1, min([len(cores), *_quotas(root)]))


def _quotas(root: Path) -> list[int]:
    """The limits, in whole CPUs, of this process's control group and of those above it."""
    top = root / "sys/fs/cgroup"
    limits = [[_read(top / "cpu/cpu.cfs_quota_us"), _read(top / "cpu/cpu.cfs_period_us")]]  # cgroup v1
    for line in _read(root / "proc/self/cgroup").splitlines():
        if line.startswith("0::/"):
            group = Path(line.removeprefix("0::/"))
            limits += [_read(top / folder / "cpu.max").split() for folder in (group, *group.parents)]
    return [int(pair[0]) // int(pair[1]) for pair in limits if len(pair) == 2 and all(map(str.isdigit, pair))]


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
