from dataclasses import replace

import numpy as np
import pytest

from ghostfleet_assets.core.plans import RouteSpans
from ghostfleet_assets.core.routes import Routes
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import (
    DURATION_EDGES_S,
    INTERVAL_RATIO_EDGES,
    build_time_axes,
)
from ghostfleet_assets.prior.model.travel_time import TravelTimeModel
from tests.factories.geometry import make_grid_network

NETWORK = make_grid_network()
HOURS = np.arange(4000) % 2
REGULAR_BIN = np.searchsorted(INTERVAL_RATIO_EDGES, 1)
MODEL = TravelTimeModel(
    interval_s=10,
    edge_seconds=np.full(NETWORK.edge_count, 900.0),
    delay_factors={},
    interval_ratio_probabilities=np.eye(len(INTERVAL_RATIO_EDGES) + 1)[REGULAR_BIN],
    factors={},
)


def sample_durations(model, rng):
    """Sample trips that each drive two thirds of one edge."""
    routes = Routes(np.arange(len(HOURS) + 1), np.zeros(len(HOURS), dtype=np.int32))
    route_spans = RouteSpans(routes, np.tile([25.0, 125.0], (len(HOURS), 1)))
    candidates = model.propose_candidates(NETWORK, route_spans, build_time_axes(HOURS), rng)
    return model.sample_durations(candidates, rng)


def test_durations_center_on_time_of_driven_span_in_whole_intervals(rng):
    duration_s, step_counts = sample_durations(MODEL, rng)
    assert np.median(duration_s) == pytest.approx(600, rel=0.03)
    np.testing.assert_allclose(duration_s / step_counts, 10, rtol=0.01)


def test_delay_factor_scales_durations_of_its_cell_only(rng):
    model = replace(MODEL, delay_factors={names.HOUR: np.where(np.arange(24) == 1, 1.5, 1)})
    duration_s, _ = sample_durations(model, rng)
    assert np.median(duration_s[HOURS == 0]) == pytest.approx(600, rel=0.04)
    assert np.median(duration_s[HOURS == 1]) == pytest.approx(900, rel=0.04)


def test_raking_factor_of_zero_excludes_durations(rng):
    model = replace(MODEL, factors={names.DURATION: np.append(0, DURATION_EDGES_S > 500)})
    assert sample_durations(model, rng)[0].min() >= 510


def test_trips_have_at_least_two_steps_when_interval_is_long(rng):
    assert sample_durations(replace(MODEL, interval_s=3000), rng)[1].min() == 2
