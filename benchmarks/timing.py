"""Interleaved timing, so that load on the machine affects all functions equally."""

import time

import numpy as np


def measure_median_seconds(functions, round_count, clock=time.perf_counter):
    """Return each function's median duration in seconds, excluding one warm-up round."""
    seconds = np.zeros((1 + round_count, len(functions)))
    for row in seconds:
        for column, function in enumerate(functions):
            start_s = clock()
            function()
            row[column] = clock() - start_s
    return np.median(seconds[1:], axis=0)
