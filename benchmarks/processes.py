"""Process isolation, so that a benchmark's peak memory excludes that of other benchmarks."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def run_in_subprocess(function, *arguments):
    """Return `function(*arguments)`, evaluated in a newly spawned process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def read_peak_memory_gb():
    """Return this process's peak RSS. `getrusage` would inherit the parent's peak."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e6
