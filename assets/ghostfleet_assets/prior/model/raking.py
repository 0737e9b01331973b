"""Raking (iterative proportional fitting) of simulated trips to noisy histograms."""

from collections.abc import Iterable, Mapping

import numpy as np

from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.prior.model.axes import Axes, get_cell_indices
from ghostfleet_assets.prior.model.noisy_counts import NoisyHistograms


def fit_factors(
    counts: NoisyHistograms,
    tables: Iterable[str],
    axes: Axes,
    base_weights: Floats,
    *,
    sweep_count: int = 5,
) -> dict[str, Floats]:
    """Fit one multiplicative factor per cell, so that the weighted trips match `counts`.

    Args:
        counts: The target histograms. Each factor is shrunk according to their noise.
        tables: The names of the tables to match, if they were measured.
        axes: The bins of the simulated trips.
        base_weights: Shape `(trip_count,)`, or `(trip_count, candidate_count)` if each trip has
            alternatives, whose weights are then normalized to sum to 1.
        sweep_count: The number of passes over `tables`.

    Returns:
        By table name, the factors of its flattened cells.
    """
    cells = {
        table: np.broadcast_to(get_cell_indices(table, axes), base_weights.shape)
        for table in counts.list_measured(tables)
    }
    factors: dict[str, Floats] = {table: np.ones(counts.values[table].size) for table in cells}
    weights = base_weights.copy()
    for _ in range(sweep_count):
        for table, cell_indices in cells.items():
            weights /= weights.sum(axis=-1, keepdims=True)
            cell_weights = np.bincount(cell_indices.ravel(), weights.ravel(), len(factors[table]))
            # The table's own factor is divided out first, so that its noise is fitted only once.
            expected = cell_weights * (counts.trip_count / cell_weights.sum()) / factors[table]
            new_factors = counts.estimate_ratio(table, expected, sample_size=len(base_weights))
            weights *= (new_factors / factors[table])[cell_indices]
            factors[table] = new_factors
    return factors


def apply_factors(factors: Mapping[str, Floats], axes: Axes, base_weights: Floats) -> Floats:
    """Multiply `base_weights` by the factor of each trip's cell in every table."""
    weights = base_weights.copy()
    for table, cell_factors in factors.items():
        weights *= cell_factors[get_cell_indices(table, axes)]
    return weights
