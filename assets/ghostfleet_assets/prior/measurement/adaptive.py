"""The adaptive round, which measures the tables in which a coarse model has the largest error.

Which tables are measured, and with which mu, depends only on earlier noisy answers, and the
squares of the mus always add up to the same total. So the round is GDP with that total, by fully
adaptive composition (Smith and Thakurta, 2022).
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.sparse import clip_rows
from ghostfleet_assets.prior.measurement.allocation import (
    PART_COUNT,
    allocate_parts,
    compute_removed_fractions,
    estimate_error_ratio,
)
from ghostfleet_assets.prior.measurement.query import PER_ROUTE
from ghostfleet_assets.prior.measurement.workload import (
    HALF_EDGES,
    Candidate,
    Task,
    TripSample,
    build_workload,
    simulate_coarse_model,
)
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.noisy_counts import NoisyCounts
from ghostfleet_assets.prior.model.resolutions import Resolution
from ghostfleet_assets.prior.model.road_counts import compute_mean_row
from ghostfleet_assets.prior.model.sparse_counts import SparseCounts
from ghostfleet_assets.privacy.counts import SensitivityBound, add_noise, add_noise_to_distance
from ghostfleet_assets.privacy.units import PrivacyUnits

_PROBE_FRACTION = 0.015
"""The probes' fraction of the round's mu squared."""
_WITHIN_UNIT_OVERLAP = 2
"""The `SensitivityBound.overlap` of two trips of one unit, over that of two random trips."""
_SPEND_GROWTH_FACTOR = 4
"""The expected ratio of a model's final number of spends to its present one, if that exceeds 1."""


class _Forecast(NamedTuple):
    """A candidate table as the coarse model predicts it.

    Attributes:
        bound: Its sensitivity, with the bound for vehicle-level units from the simulation.
        expected: Its clipped counts.
        magnitudes: Their change per unit of relative error.
        sampling_variance: The total sampling variance of the real table's cells.
        scale: The number of real trips for each simulated one.
    """

    candidate: Candidate
    bound: SensitivityBound
    expected: Floats
    magnitudes: Floats
    sampling_variance: float
    scale: float


@dataclass(frozen=True)
class AdaptiveRound:
    """Selects and measures the tables of the planner's workload.

    Attributes:
        real: The spend's trips.
        units: Their privacy units.
        counts: The spend's noisy counts so far.
        features: The road network.
        spend_count: The number of spends that will be pooled, this one included.
    """

    real: TripSample
    units: PrivacyUnits
    counts: NoisyCounts
    features: NetworkFeatures
    spend_count: int

    def measure_tables(self, interval_s: float, mu: float) -> NoisyCounts:
        """Return `counts` with the selected tables added. This is `mu`-GDP for one unit."""
        # The simulation is no secret. With a fixed seed, the noisy answers determine every choice.
        rng = np.random.default_rng(0)
        simulated = simulate_coarse_model(self.counts, self.features, interval_s, rng)
        workload = build_workload(self.counts, self.spend_count)
        probe_mu = mu * math.sqrt(_PROBE_FRACTION / len(workload))
        part_mu = mu * math.sqrt((1 - _PROBE_FRACTION) / PART_COUNT)
        gains: dict[str, dict[Resolution | str, Floats]] = {}
        forecasts: dict[Resolution | str, _Forecast] = {}
        for name, task in workload.items():
            forecasts |= {
                table: self._forecast_table(table, simulated) for table in task.resolved_fractions
            }
            error_ratio = self._probe_error(
                task, forecasts[next(iter(task.resolved_fractions))], probe_mu
            )
            gains[name] = {
                table: task.importance
                * error_ratio
                * resolved_fraction
                * self._predict_removed_fractions(
                    forecasts[table],
                    error_ratio * task.usual_error * task.error_multiplier,
                    part_mu,
                )
                for table, resolved_fraction in task.resolved_fractions.items()
            }
        counts = self.counts
        for table, part_count in allocate_parts(gains).items():
            counts = self._measure_table(counts, forecasts[table], part_mu * math.sqrt(part_count))
        return counts

    def _forecast_table(self, table: Resolution | str, simulated: TripSample) -> _Forecast:
        candidate = Candidate.from_simulation(table, simulated, self.counts, self.features)
        rows, slopes = candidate.build_contributions(simulated)
        clipped, trip_count = clip_rows(rows, PER_ROUTE.l2_norm_bound), self.counts.total_trip_count
        mean_row, scale = clipped.sum(axis=0) / rows.shape[0], trip_count / rows.shape[0]
        overlap = _WITHIN_UNIT_OVERLAP * float(mean_row @ mean_row)
        if candidate.is_dated:  # A unit's trips are on only some of the dates.
            overlap *= len(self.counts.days) / self.units.day_count
        return _Forecast(
            candidate,
            bound=replace(PER_ROUTE, overlap=min(overlap, 1)),
            expected=trip_count * mean_row,
            magnitudes=trip_count * (mean_row if slopes is rows else compute_mean_row(slopes)),
            sampling_variance=scale * float(clipped.data @ clipped.data),
            scale=scale,
        )

    def _probe_error(self, task: Task, probe: _Forecast, mu: float) -> float:
        """Estimate the coarse model's error on `task`, as a multiple of its usual error."""
        contributions = probe.candidate.build_contributions(self.real)[0]
        distance, noise_std = add_noise_to_distance(
            contributions, probe.expected, probe.bound, self.units, mu
        )
        squared_norm = probe.magnitudes @ probe.magnitudes - probe.scale * probe.sampling_variance
        return estimate_error_ratio(
            distance,
            noise_std,
            usual_distance=task.usual_error * math.sqrt(max(float(squared_norm), 1)),
            sampling_distance=math.sqrt(probe.sampling_variance * (1 + probe.scale)),
        )

    def _predict_removed_fractions(
        self, forecast: _Forecast, relative_error: float, part_mu: float
    ) -> Floats:
        variance = (
            forecast.bound.compute_sensitivity(self.units, len(forecast.expected)) / part_mu
        ) ** 2
        if self.spend_count > 1 and not forecast.candidate.is_dated:
            # Over n spends the counts grow by n, and the deviation of their noise by its root.
            variance /= _SPEND_GROWTH_FACTOR * self.spend_count
        return compute_removed_fractions(forecast.magnitudes, relative_error, variance)

    def _measure_table(self, counts: NoisyCounts, forecast: _Forecast, mu: float) -> NoisyCounts:
        candidate = forecast.candidate
        noisy, sigma = add_noise(
            candidate.build_contributions(self.real)[0], forecast.bound, self.units, mu
        )
        noisy, variance = noisy * math.sqrt(candidate.end_count), sigma**2 * candidate.end_count
        if isinstance(table := candidate.table, Resolution):
            return add_sparse_table(counts, table, candidate.keys, noisy, variance)
        if table == HALF_EDGES:
            values = dict(zip(names.HALF_EDGE_AXES, noisy.reshape(2, -1), strict=True))
        else:
            side = math.isqrt(len(noisy))
            values = {table: noisy.reshape(side, side) if table == names.ZONE_PAIR else noisy}
        variances = {name: np.full(array.shape, variance) for name, array in values.items()}
        return replace(
            counts, values=counts.values | values, variances=counts.variances | variances
        )


def add_sparse_table(
    counts: NoisyCounts, resolution: Resolution, keys: Ints, noisy: Floats, variance: float
) -> NoisyCounts:
    """Return one spend's `counts` with another noisy table."""
    exposures = np.full(len(keys), counts.total_trip_count)
    if resolution.is_dated:
        exposures = counts.values[names.DAY][
            np.searchsorted(counts.days, resolution.get_days(keys))
        ]
    table = SparseCounts(keys, noisy, np.full(len(keys), variance), exposures)
    return replace(counts, sparse=counts.sparse | {resolution.name: table})
