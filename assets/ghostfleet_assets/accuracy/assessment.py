"""States a release's accuracy: its error model, example intervals and supported tasks."""

from collections.abc import Iterator

import numpy as np

from ghostfleet_assets.accuracy.estimation import compute_covered_fraction, estimate_error_model
from ghostfleet_assets.accuracy.fleet_traffic import PERIOD_COUNT, PERIOD_HOURS, get_periods
from ghostfleet_assets.accuracy.intervals import Estimates, IntervalEstimator
from ghostfleet_assets.accuracy.model import Accuracy, ExampleIntervals, TaskSupport
from ghostfleet_assets.accuracy.traffic import RoadTraffic
from ghostfleet_assets.core.arrays import Ints
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.prior.model.network_features import get_grid_cells
from ghostfleet_assets.prior.model.noisy_counts import NoisyCounts

MAX_RELATIVE_ERROR = 0.3
_EXAMPLE_COUNTS = (10, 50, 200, 1_000, 5_000)
_ZONE_SIZES_M = (5000, 2000, 500)
_BY_PERIOD = f", by {PERIOD_HOURS}-hour period"


def assess_accuracy(
    counts: NoisyCounts,
    rides: RoutedTrips,
    traffic: RoadTraffic,
    *,
    timezone: str,
    day_range: tuple[int, int],
    expansion_factor: float,
) -> Accuracy:
    """Build the manifest's `accuracy` from DP outputs alone.

    Args:
        counts: The model's noisy counts.
        rides: The release's synthetic rides.
        traffic: Their `sum_road_traffic`.
        timezone: The fleet's time zone.
        day_range: The release's first and last local day.
        expansion_factor: The number of real rides for which a synthetic one stands.
    """
    model = estimate_error_model(
        counts,
        rides.routes,
        traffic.sum_bins(),
        expansion_factor=expansion_factor,
        covered_fraction=compute_covered_fraction(counts, *day_range),
    )
    estimator = IntervalEstimator(model, expansion_factor)
    errors = {
        **dict(_iter_flow_errors(estimator, rides.trips, timezone)),
        **dict(_iter_road_errors(estimator, traffic)),
    }
    tasks = [
        TaskSupport(task=task, relative_error=error, supported=error <= MAX_RELATIVE_ERROR)
        for task, error in errors.items()
    ]
    example_counts = {max(round(count / expansion_factor), 1) for count in _EXAMPLE_COUNTS}
    return Accuracy(
        max_relative_error=MAX_RELATIVE_ERROR,
        tasks=tasks,
        examples=[_build_example(estimator, count) for count in sorted(example_counts)],
        error_model=model,
    )


def _iter_flow_errors(
    estimator: IntervalEstimator, trips: Trips, timezone: str
) -> Iterator[tuple[str, float]]:
    periods = get_periods(trips.start_s, timezone)
    ends_xy = np.vstack([trips.origin_xy, trips.destination_xy])
    for size_m in _ZONE_SIZES_M:
        origins, destinations = (zones := get_grid_cells(ends_xy, size_m)).reshape(2, -1)
        zone_count = int(zones.max()) + 1
        pairs = origins.astype(np.int64) * zone_count + destinations
        _, trip_pairs, totals = np.unique(pairs, return_inverse=True, return_counts=True)
        for suffix, bin_count, bins in (("", 1, 0), (_BY_PERIOD, PERIOD_COUNT, periods)):
            cells, counts = np.unique(trip_pairs * bin_count + bins, return_counts=True)
            estimates = estimator.estimate_flows(
                counts,
                totals[cells // bin_count],
                zone_count**2 * bin_count - len(cells),
            )
            task = f"Flows between {size_m / 1000:g} km zones{suffix}"
            yield task, _compute_median_error(estimates, counts)


def _iter_road_errors(
    estimator: IntervalEstimator, traffic: RoadTraffic
) -> Iterator[tuple[str, float]]:
    total = traffic.sum_bins()
    for suffix, part, bin_count in (("", total, 1), (_BY_PERIOD, traffic, PERIOD_COUNT)):
        volumes, totals = part.volumes.ravel(), total.volumes.repeat(bin_count)
        estimates = estimator.estimate_volumes(volumes, totals)
        yield f"Ride volumes on single roads{suffix}", _compute_median_error(estimates, volumes)
    for suffix, part, bin_count in (("", total, 1), (_BY_PERIOD, traffic, PERIOD_COUNT)):
        counts, totals = part.timed_counts.ravel(), total.timed_counts.repeat(bin_count)
        estimates = estimator.estimate_speeds(np.ones(len(counts)), counts, totals)
        yield (
            f"Speeds on single roads{suffix}",
            _compute_median_error(estimates, part.volumes.ravel()),
        )


def _compute_median_error(estimates: Estimates, weights: Ints) -> float:
    value, low, high = (values[weights > 0] for values in estimates)
    errors = (high - low) / (2 * value)
    median = np.quantile(errors, 0.5, weights=weights[weights > 0], method="inverted_cdf")
    return round(float(median), 2)


def _build_example(estimator: IntervalEstimator, count: int) -> ExampleIntervals:
    """Return the intervals of a typical cell and road with `count` synthetic trips."""
    counts = np.array([count])
    flows = estimator.estimate_flows(counts, counts)
    volumes = estimator.estimate_volumes(counts, counts)
    speeds = estimator.estimate_speeds(np.ones(1), counts, counts)
    return ExampleIntervals(
        count=round(flows.value[0]),
        od_trips=(flows.low[0], flows.high[0]),
        road_volume=(volumes.low[0], volumes.high[0]),
        speed_ratio=(round(speeds.low[0], 2), round(speeds.high[0], 2)),
    )
