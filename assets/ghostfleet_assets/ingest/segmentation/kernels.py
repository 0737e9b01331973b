"""Outlier removal and stay point detection. Each examines one run of fixes at a time.

Run i is the fixes `offsets[i]:offsets[i + 1]` of `time_s`, shape `(n,)`, and `xy`, shape `(n, 2)`.
"""

import numpy as np

from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.parallel import kernel

_MAX_CONSECUTIVE_OUTLIERS = 200
_PENALTY_PER_M = 1e-9  # So small that distance only breaks ties.


@kernel
def filter_speed_outliers(offsets: Ints, time_s: Floats, xy: Floats, max_speed_mps: float) -> Bools:
    """Mask each run's longest subsequence of fixes that respects `max_speed_mps`.

    Ties go to the shortest path. Greedily dropping the fix after a jump would keep an outlying
    first fix and lose all the rest.
    """
    is_kept = np.zeros(len(time_s), dtype=np.bool_)
    scores = np.empty(len(time_s))
    running_max_scores = np.empty(len(time_s))
    predecessors = np.empty(len(time_s), dtype=np.int64)
    for run in range(len(offsets) - 1):
        start = end = offsets[run]
        for fix in range(start, offsets[run + 1]):
            scores[fix], predecessors[fix] = 1, -1
            for earlier_fix in range(fix - 1, max(start, fix - _MAX_CONSECUTIVE_OUTLIERS) - 1, -1):
                if running_max_scores[earlier_fix] + 1 <= scores[fix]:
                    break
                step_m = _compute_distance(xy, earlier_fix, fix)
                extended_score = scores[earlier_fix] + 1 - step_m * _PENALTY_PER_M
                max_step_m = max_speed_mps * (time_s[fix] - time_s[earlier_fix])
                if step_m <= max_step_m and extended_score > scores[fix]:
                    scores[fix], predecessors[fix] = extended_score, earlier_fix
            if scores[fix] > scores[end]:
                end = fix
            running_max_scores[fix] = scores[end]
        while end >= 0:
            is_kept[end] = True
            end = predecessors[end]
    return is_kept


@kernel
def detect_stay_points(
    offsets: Ints, time_s: Floats, xy: Floats, radius_m: float, duration_s: float
) -> Bools:
    """Mask every sequence of fixes that stays within `radius_m` of its first for `duration_s`."""
    is_stationary = np.zeros(len(time_s), dtype=np.bool_)
    for run in range(len(offsets) - 1):
        for first in range(offsets[run], offsets[run + 1]):
            for last in range(first + 1, offsets[run + 1]):
                if _compute_distance(xy, first, last) > radius_m:
                    break
                if time_s[last] - time_s[first] >= duration_s:
                    is_stationary[first : last + 1] = True
                    break
    return is_stationary


@kernel
def _compute_distance(xy: Floats, first: int, second: int) -> float:
    dx, dy = xy[second, 0] - xy[first, 0], xy[second, 1] - xy[first, 1]
    distance: float = np.sqrt(dx * dx + dy * dy)
    return distance
