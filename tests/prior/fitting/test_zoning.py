from dataclasses import replace

import numpy as np
import pytest

from ghostfleet_assets.prior.fitting.zoning import (
    build_binning_scheme,
    estimate_half_edge_probabilities,
)
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import DESTINATION, ORIGIN, ZONES_PER_DISTRICT
from ghostfleet_assets.prior.model.tables import append_slow_axis
from tests.factories.priors import FEATURES, MAX_ORIGIN_X, make_known_counts

IS_WEST = FEATURES.half_edge_xy[:, 0] < MAX_ORIGIN_X


def test_half_edge_probabilities_recover_origin_and_destination_areas():
    origins, destinations = (
        estimate_half_edge_probabilities(
            make_known_counts(), FEATURES, endpoint, np.ones(len(IS_WEST))
        )
        for endpoint in (ORIGIN, DESTINATION)
    )
    assert origins[IS_WEST].sum() > 0.95
    assert destinations[IS_WEST].sum() == pytest.approx(1 / 3, abs=0.05)


def test_zones_are_nonempty_and_smaller_where_trips_are_dense():
    zones = build_binning_scheme(make_known_counts(), FEATURES).half_edge_zones
    sizes = np.bincount(zones)
    assert sizes.min() > 0
    assert len(sizes) % ZONES_PER_DISTRICT == 0
    assert sizes[zones[IS_WEST]].mean() < 0.75 * sizes[zones[~IS_WEST]].mean()


@pytest.mark.parametrize(("trip_count", "zone_count"), [(10, 16), (12_000, 64), (1e9, 512)])
def test_zone_count_grows_with_trip_count_within_bounds(trip_count, zone_count):
    counts = make_known_counts()
    counts = replace(counts, values=counts.values | {names.TRIP_TOTAL: np.array([trip_count])})
    assert len(set(build_binning_scheme(counts, FEATURES).half_edge_zones)) == zone_count


def test_median_duration_ratio_marks_half_of_trips_as_slow():
    fast_count, slow_count = (
        make_known_counts().values[append_slow_axis(names.TIME_SLOT)].sum(axis=0)
    )
    assert slow_count / (fast_count + slow_count) == pytest.approx(0.5, abs=0.05)
