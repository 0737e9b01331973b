"""The hit tests' statistics, on given hits."""

import numpy as np

from ghostfleet_assets.gates.membership.descriptors import POINT_COUNT
from ghostfleet_assets.gates.membership.route_copies import RouteCopyDetector, TripMatches


def run_hit_tests(select_hit_trips, trips_per_vehicle, synthetic_trip_count):
    """Hold out every fifth vehicle. `select_hit_trips` maps the trips' vehicles to a mask."""
    vehicle = np.repeat(np.arange(len(trips_per_vehicle)), trips_per_vehicle)
    descriptors = np.zeros((len(vehicle), 2 * POINT_COUNT), np.float32)
    detector = RouteCopyDetector("roads", descriptors, vehicle, vehicle % 5 == 0)
    hits = np.flatnonzero(select_hit_trips(vehicle))
    trip = np.append(hits, np.full(synthetic_trip_count - len(hits), -1))
    matches = TripMatches(trip, np.where(trip < 0, np.inf, 1), np.full(len(trip), np.inf))
    return detector.run_hit_tests(matches)


def test_hit_tests_pass_when_hits_are_proportional_to_trips():
    trip_counts = np.where(np.arange(100) % 5 == 0, 50, 500)
    results = run_hit_tests(lambda vehicle: np.arange(len(vehicle)) % 10 == 0, trip_counts, 10_000)
    assert not any(result.failed for result in results)


def test_hit_test_passes_significant_excess_when_below_threshold():
    def select_first_training_trips(vehicle):
        return (vehicle % 5 > 0) & (np.diff(vehicle, prepend=-1) > 0)

    small_sample, large_sample = (
        run_hit_tests(select_first_training_trips, [20] * 100, trip_count)[0]
        for trip_count in (50_000, 100_000)
    )
    assert small_sample.z_score == large_sample.z_score > 9
    assert small_sample.has_route_copies
    assert not large_sample.has_route_copies
