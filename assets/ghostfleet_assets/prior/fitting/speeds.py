"""The fit of each edge's travel time in each period to the noisy speed residuals."""

import numpy as np

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.ragged import sum_groups, sum_rows
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.prior.model.axes import PERIOD_COUNT
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.noisy_counts import NoisyCounts
from ghostfleet_assets.prior.model.resolutions import (
    Measure,
    Resolution,
    build_road_groupings,
    split_keys,
)
from ghostfleet_assets.prior.model.road_counts import (
    ROAD_L2_NORM_BOUND,
    build_speed_contributions,
    compute_speed_keys,
)
from ghostfleet_assets.prior.model.shrinkage import estimate_posterior_vectors
from ghostfleet_assets.prior.model.sparse_counts import NO_CELL, SparseCounts, find_cells

_MAX_LOG_FACTOR = 1.2
_HISTORY_DECAY = 0.75
"""The decay per iteration of the moving averages that reduce the simulation's sampling noise."""


class SpeedFitter:
    """Takes Newton steps on log travel times, by the method of simulated moments."""

    def __init__(self, counts: NoisyCounts, features: NetworkFeatures) -> None:
        resolutions = (
            r for r in map(Resolution.from_name, counts.sparse) if r.measure == Measure.SPEEDS
        )
        self._tables = [
            _TableFitter(counts.sparse[resolution.name], resolution, features)
            for resolution in sorted(resolutions, key=lambda r: -r.cell_size_m)
        ]
        self._log_factors: Floats = np.zeros((PERIOD_COUNT, features.network.edge_count))

    def step(self, simulated: RoutedTrips, periods: Ints) -> Floats:
        """Return new `TravelTimeModel.period_factors`, given trips simulated with the last ones."""
        old_log_factors, log_factors = self._log_factors, np.zeros_like(self._log_factors)
        for table in self._tables:
            log_factors += table.estimate_log_factors(
                simulated, periods, old_log_factors, log_factors
            )
        self._log_factors = log_factors.clip(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR)
        return np.exp(self._log_factors)


class _TableFitter:
    """Estimates log travel time factors from one table."""

    def __init__(
        self, table: SparseCounts, resolution: Resolution, features: NetworkFeatures
    ) -> None:
        self._table, self._resolution, self._features = table, resolution, features
        edge_keys = compute_speed_keys(features, resolution)
        self._edge_cells = find_cells(table.keys, edge_keys)
        self._edge_slots = split_keys(edge_keys)[1]
        # The locations of the map and of the table, which differ after a map update.
        table_locations, self._slots = split_keys(table.keys)
        locations, indices = np.unique(
            np.append(table_locations, split_keys(edge_keys[0])[0]), return_inverse=True
        )
        self._locations, self._edge_locations = np.split(indices, [len(table.keys)])
        self._shape = len(locations), int(self._edge_slots.max()) + 1
        self._groupings = build_road_groupings(locations)
        self._edge_weights = features.network.edge_free_flow_s
        self._slope_sums: Floats = np.zeros(len(table.keys))
        self._target_sums: Floats = np.zeros(len(table.keys))
        self._weight_sum = 0.0

    def estimate_log_factors(
        self, simulated: RoutedTrips, periods: Ints, simulated_log_factors: Floats, base: Floats
    ) -> Floats:
        """Return what to add to the log factors `base`, shape `(PERIOD_COUNT, edge_count)`."""
        table = self._table
        residuals, slopes = build_speed_contributions(
            simulated, periods, self._features, self._resolution, table.keys
        )
        residuals.sum_duplicates()
        norms = np.sqrt(sum_rows(residuals.indptr, residuals.data**2))
        clip_scales = ROAD_L2_NORM_BOUND / np.maximum(norms, ROAD_L2_NORM_BOUND)
        scale = table.exposures.clip(1) / max(len(simulated), 1)
        slope = scale * (clip_scales @ slopes)
        excess = scale * (clip_scales @ residuals) - table.values
        # The delay factors set each period's overall speed. Fitting it twice would diverge.
        period_excess = sum_groups(self._slots, excess) / sum_groups(self._slots, slope).clip(1e-9)
        excess -= slope * period_excess[self._slots]
        self._weight_sum = _HISTORY_DECAY * self._weight_sum + 1
        self._slope_sums = _HISTORY_DECAY * self._slope_sums + slope
        self._target_sums = (
            _HISTORY_DECAY * self._target_sums
            + excess
            + slope * self._average_by_cell(simulated_log_factors)
        )

        slope = self._slope_sums / self._weight_sum
        measured, precisions = np.zeros((2, *self._shape))
        cells = self._locations, self._slots
        measured[cells] = self._target_sums / self._slope_sums.clip(1e-9) - self._average_by_cell(
            base
        )
        precisions[cells] = slope**2 / (table.variances + slope / 4)
        estimates = estimate_posterior_vectors(measured, precisions, self._groupings)
        log_factors: Floats = estimates[self._edge_locations, self._edge_slots]
        return log_factors

    def _average_by_cell(self, log_factors: Floats) -> Floats:
        is_measured, cell_count = self._edge_cells != NO_CELL, len(self._table.keys)
        cells = self._edge_cells[is_measured]
        weights = np.broadcast_to(self._edge_weights, log_factors.shape)[is_measured]
        sums = sum_groups(cells, weights * log_factors[is_measured], cell_count)
        means: Floats = sums / sum_groups(cells, weights, cell_count).clip(1e-9)
        return means
