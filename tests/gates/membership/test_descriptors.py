"""Trip descriptors and their nearest-neighbor index."""

import numpy as np
import pytest

from ghostfleet_assets.gates.membership.descriptors import (
    DescriptorIndex,
    compute_fix_descriptors,
    compute_route_descriptors,
)
from tests.factories.fleets import NETWORK, make_fleet, regenerate_fixes, translate_trips
from tests.factories.geometry import make_trips


def resample_by_arc_length(trips):
    points = []
    for xy in np.split(trips.xy, trips.offsets[1:-1]):
        along_m = np.append(0, np.cumsum(np.hypot(*np.diff(xy, axis=0).T)))
        points.append([np.interp(np.linspace(0, along_m[-1], 24), along_m, axis) for axis in xy.T])
    return np.array(points)


def compute_brute_force_distances(queries, trips):
    differences = resample_by_arc_length(queries)[:, None] - resample_by_arc_length(trips)
    translation = differences.mean(axis=3, keepdims=True)
    translation_m = np.linalg.norm(translation, axis=2, keepdims=True)
    residuals = differences - translation * np.minimum(1, 100 / translation_m)
    return np.sqrt((residuals**2).sum(axis=2).mean(axis=2))


def test_find_nearest_agrees_with_brute_force():
    real, queries = (
        make_fleet(0).trips.take(np.arange(900)),
        make_fleet(1).trips.take(np.arange(100)),
    )
    index = DescriptorIndex(compute_fix_descriptors(real), real.vehicle)
    expected_m = compute_brute_force_distances(queries, real)

    nearest = index.find_nearest(compute_fix_descriptors(queries), np.inf)
    assert nearest.distance_m == pytest.approx(expected_m.min(axis=1), abs=0.5)
    assert (nearest.trip == expected_m.argmin(axis=1)).all()

    vehicle = real.vehicle[nearest.trip]
    second_m = np.where(real.vehicle == vehicle[:, None], np.inf, expected_m).min(axis=1)
    second = index.find_nearest(compute_fix_descriptors(queries), 300, excluded_vehicle=vehicle)
    assert second.distance_m == pytest.approx(np.where(second_m <= 300, second_m, np.inf), abs=0.5)
    assert ((second.trip == -1) == (second_m > 300)).all()


@pytest.mark.parametrize(("translation_m", "expected_m"), [(0, 0), (99, 0), (130, 30)])
def test_find_nearest_ignores_first_100_m_of_translation(translation_m, expected_m):
    trip = make_fleet(0).trips.take(np.arange(1))
    index = DescriptorIndex(compute_fix_descriptors(trip), trip.vehicle)
    nearest = index.find_nearest(
        compute_fix_descriptors(translate_trips(trip, (translation_m, 0))), np.inf
    )
    assert nearest.distance_m == pytest.approx([expected_m], abs=0.5)


def test_route_descriptors_match_when_fixes_are_regenerated():
    real = make_fleet(0)
    trip_sets = real.trips, regenerate_fixes(real, np.random.default_rng(0)).trips
    fix_differences = np.subtract(*map(compute_fix_descriptors, trip_sets))
    route_differences = np.subtract(
        *(compute_route_descriptors(trips, real.routes, NETWORK) for trips in trip_sets)
    )
    assert np.median(np.linalg.norm(route_differences, axis=1)) < 10
    assert np.median(np.linalg.norm(fix_differences, axis=1)) > 10


def test_fix_descriptor_is_only_a_centroid_when_trip_is_stationary():
    trips = make_trips([[(0, 0, 0), (9, 500, 0)], [(0, 70, 80)], [(0, 5, 6), (9, 5, 6)]])
    descriptors = compute_fix_descriptors(trips)
    assert descriptors[1:, :2] == pytest.approx(np.array([[70, 80], [5, 6]]))
    assert descriptors[1:, 2:] == pytest.approx(0, abs=1e-4)
