import numpy as np

from ghostfleet_assets.core.routes import RoutedTrips, Routes
from ghostfleet_assets.prior.model.road_counts import (
    build_dwell_contributions,
    build_use_contributions,
)
from tests.factories.geometry import make_grid_network, make_trips


def test_road_contributions_count_traversals_and_interior_fixes():
    # Edges 0 and 2 are the two directions of one 150 m street.
    network, routes = make_grid_network(2), Routes(np.array([0, 3, 4]), np.array([0, 2, 0, 1]))
    trips = make_trips([[(time_s, 0, 0) for time_s in range(size)] for size in (5, 3)])
    along_m = np.array([10.0, 100, 160, 170, 400, 10, 20, 30])
    dwell = build_dwell_contributions(RoutedTrips(trips, routes, along_m), network)
    assert build_use_contributions(routes, network).toarray()[:, :3].tolist() == [
        [2, 0, 1],
        [0, 1, 0],
    ]
    assert dwell.toarray()[:, :3].tolist() == [[1, 0, 2], [0, 1, 0]]
