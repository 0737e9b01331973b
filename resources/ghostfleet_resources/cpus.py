"""The number of CPUs that this process may use, within its container's or service's quota."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from threadpoolctl import threadpool_limits

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
_THREAD_COUNT_VARIABLE = "OMP_NUM_THREADS"


def get_cpu_count() -> int:
    """Return the CPUs in this process's affinity mask, capped by its cgroup quota, rounded up."""
    return min([os.process_cpu_count() or 1, *map(math.ceil, _iter_cpu_quotas())])


def limit_native_threads() -> None:
    """Apply a CPU quota to PyTorch, BLAS and Arrow, which would start a thread per host CPU.

    An `OMP_NUM_THREADS` in the environment takes precedence.
    """
    cpu_count = get_cpu_count()
    if cpu_count < (os.process_cpu_count() or 1) and _THREAD_COUNT_VARIABLE not in os.environ:
        os.environ[_THREAD_COUNT_VARIABLE] = str(cpu_count)  # For libraries that load later.
        threadpool_limits(cpu_count)


def _iter_cpu_quotas() -> Iterator[float]:
    """Yield each quota, in CPUs, of this process's cgroups and their ancestors."""
    try:
        memberships = _MEMBERSHIP_FILE.read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers:  # Version 2 has a single hierarchy.
            root, file_names = _CGROUP_ROOT, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, file_names = _CGROUP_ROOT / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # In a container, `path` may be the host's, and the quota is then at the root.
        group = Path(path.lstrip("/"))
        for directory in (group, *group.parents):
            with suppress(OSError, ValueError):  # No such group, or a quota of "max".
                text = " ".join((root / directory / name).read_text() for name in file_names)
                quota_us, period_us = map(int, text.split())
                if quota_us > 0:
                    yield quota_us / period_us
