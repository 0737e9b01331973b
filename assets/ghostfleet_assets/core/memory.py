"""The memory that fixes need, and the memory that this process can get."""

from contextlib import suppress
from pathlib import Path

import psutil

MEMORY_BYTES_PER_FIX = 80
"""Somewhat below the peaks in docs/benchmarks.md, so that a run that would fit is not rejected."""
_CGROUP_LIMIT_FILE = Path("/sys/fs/cgroup/memory.max")


def get_available_memory_bytes() -> int:
    """Return the memory that this process has or can get, within its container's limit."""
    available_bytes: int = psutil.virtual_memory().available + psutil.Process().memory_info().rss
    with suppress(OSError, ValueError):  # No container, or no limit.
        return min(available_bytes, int(_CGROUP_LIMIT_FILE.read_text()))
    return available_bytes
