"""The choice of tables for the adaptive round, and of their parts of its budget.

This is post-processing of the noisy counts so far, and of one noisy error for each task.
"""

from collections.abc import Mapping

import numpy as np

from ghostfleet_assets.core.arrays import Floats

PART_COUNT = 40
"""The adaptive round's mu squared is allocated in this many equal parts."""

_ERROR_RATIOS = np.geomspace(0.1, 10, 41)
_LOG_ERROR_STD = 0.4
"""The prior standard deviation of the log ratio of a task's error to `Task.usual_error`."""
_MIN_PART_COUNT = 2


def estimate_error_ratio(
    noisy_distance: float, noise_std: float, usual_distance: float, sampling_distance: float
) -> float:
    """Estimate the model's error on a task, as a multiple of the usual one.

    Args:
        noisy_distance: The noisy L2 distance between the real and the simulated table.
        noise_std: The standard deviation of its noise.
        usual_distance: The distance that the usual error would cause.
        sampling_distance: The distance that sampling alone would cause.
    """
    distances = np.hypot(_ERROR_RATIOS * usual_distance, sampling_distance)
    variance = noise_std**2 + (0.1 * sampling_distance) ** 2 + (0.1 * usual_distance) ** 2
    deviance = (noisy_distance - distances) ** 2 / variance + (
        np.log(_ERROR_RATIOS) / _LOG_ERROR_STD
    ) ** 2
    return float(np.average(_ERROR_RATIOS, weights=np.exp((deviance.min() - deviance) / 2)))


def compute_removed_fractions(
    magnitudes: Floats, relative_error: float, part_variance: float
) -> Floats:
    """Return the fraction of a table's error that 0 to `PART_COUNT` parts would remove.

    Shrinkage removes the signal's share of a cell's variance. Cells count by their `magnitudes`,
    the expected counts, and one part gives them noise of variance `part_variance`.
    """
    weights, bin_edges = np.histogram(np.log(magnitudes + 1e-3), 40, weights=magnitudes)
    signal = (relative_error * np.exp((bin_edges[:-1] + bin_edges[1:]) / 2)) ** 2
    precisions = np.arange(PART_COUNT + 1)[:, None] / part_variance
    fractions: Floats = (1 - (1 + signal * precisions) ** -0.5) @ weights / (weights.sum() + 1e-9)
    return fractions


def allocate_parts[T](gains_by_task: Mapping[str, Mapping[T, Floats]]) -> dict[T, int]:
    """Choose at most one table for each task, and its parts, to maximize the total gain.

    Args:
        gains_by_task: For each task and table, the gain from 0 to `PART_COUNT` parts.

    Returns:
        The number of parts of each chosen table. They add up to `PART_COUNT`.
    """
    # A knapsack: for each number of parts, the best total and its choices so far.
    best: dict[int, tuple[float, dict[T, int]]] = {0: (0.0, {})}
    for table_gains in gains_by_task.values():
        tables = list(table_gains)
        gains = np.array([table_gains[table] for table in tables])
        for used_count, (total, choices) in list(best.items()):
            for count in range(_MIN_PART_COUNT, PART_COUNT - used_count + 1):
                new_total = total + float(gains[:, count].max())
                if used_count + count not in best or new_total > best[used_count + count][0]:
                    table = tables[gains[:, count].argmax()]
                    best[used_count + count] = new_total, {**choices, table: count}
    return best[PART_COUNT][1]
