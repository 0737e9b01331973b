from dataclasses import replace

import numpy as np
import pytest

from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import WEEK_HOURS, ZONES_PER_DISTRICT
from ghostfleet_assets.prior.model.demand import DemandModel, WeeklyDemand
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.resolutions import Measure, Resolution
from ghostfleet_assets.prior.model.sparse_counts import SparseFactors
from tests.factories.geometry import make_grid_network

FEATURES = NetworkFeatures(make_grid_network())
ZONES = np.arange(len(FEATURES.half_edge_xy)) % (2 * ZONES_PER_DISTRICT)
WEEKLY = WeeklyDemand(
    half_edge_zones=ZONES,
    district_pair_probabilities=np.array([[0.1, 0.6], [0.3, 0]]),
    origin_probabilities=(ZONES % 2 == 0) / (ZONES % 2 == 0).sum(),
    destination_probabilities=np.full(len(ZONES), 1 / len(ZONES)),
    week_hour_probabilities=np.isin(np.arange(WEEK_HOURS), [8, 17]) / 2,
    factors={},
)
DAYS = np.array([20_000, 20_003])
HOURLY_WEIGHTS = np.outer([1, 3], np.isin(np.arange(24), [8, 17]))
DEMAND = DemandModel({names.INTERNAL: WEEKLY}, np.ones(1), DAYS, HOURLY_WEIGHTS, {})


def test_requests_follow_district_pairs_half_edges_and_hours(rng):
    requests = DEMAND.sample_requests(FEATURES, 10_000, rng)
    origins, destinations = ZONES[requests.endpoints.T] // ZONES_PER_DISTRICT
    pair_fractions = np.bincount(2 * origins + destinations, minlength=4).reshape(2, 2) / 10_000
    np.testing.assert_allclose(pair_fractions, WEEKLY.district_pair_probabilities, atol=0.02)
    assert WEEKLY.origin_probabilities[requests.endpoints[:, 0]].all()
    hours, counts = np.unique(requests.local_hour, return_counts=True)
    np.testing.assert_array_equal(hours, np.add.outer(DAYS * 24, [8, 17]).ravel())
    np.testing.assert_allclose(counts, [1250, 1250, 3750, 3750], atol=2)


def test_raking_factors_give_each_stratum_its_own_hours(rng):
    outbound = replace(WEEKLY, factors={names.HOUR: np.where(np.arange(24) == 8, 1.0, 1e-9)})
    weekly = {names.INTERNAL: WEEKLY, names.OUTBOUND: outbound}
    demand = replace(DEMAND, weekly=weekly, stratum_weights=np.array([19, 1]))
    requests = demand.sample_requests(FEATURES, 10_000, rng)
    is_outbound = requests.external_ends[:, 1]
    assert not requests.external_ends[:, 0].any()
    assert is_outbound.mean() == pytest.approx(0.05, abs=0.01)
    assert set(requests.local_hour[is_outbound] % 24) == {8}


def test_sparse_factor_raises_one_cell_and_keeps_hourly_totals(rng):
    resolution = Resolution(Measure.CURBS, 360, 4)

    def get_keys(requests):
        return resolution.compute_request_keys(requests, FEATURES)[:, 0]

    usual_keys = get_keys(DEMAND.sample_requests(FEATURES, 40_000, rng))
    factors = {resolution.name: SparseFactors(usual_keys[:1], np.array([3.0]))}
    requests = replace(DEMAND, factors=factors).sample_requests(FEATURES, 40_000, rng)
    usual_count, count = (
        (keys == usual_keys[0]).sum() for keys in (usual_keys, get_keys(requests))
    )
    assert count / usual_count == pytest.approx(3, rel=0.25)
    assert (requests.local_hour % 24 == 8).sum() == pytest.approx(20_000, abs=10)
