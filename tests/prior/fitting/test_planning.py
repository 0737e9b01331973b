"""The whole prior, measured and fitted, on a fleet with patterns that planners ask about."""

from dataclasses import replace

import numpy as np
import pytest

from ghostfleet_assets.core import calendar
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.prior.fitting.fit import fit_prior
from ghostfleet_assets.prior.fitting.remapping import merge_counts_on_network
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import PERIOD_COUNT
from ghostfleet_assets.prior.model.requests import TripRequests
from ghostfleet_resources.settings.inputs import TripSettings
from tests.factories import priors
from tests.factories.priors import DAYS, FEATURES, NETWORK, make_known_prior

AFTERNOON_PEAK, NIGHT = 3, 0
IS_CONGESTED = NETWORK.node_xy[NETWORK.edge_tail, 1] < np.quantile(NETWORK.node_xy[:, 1], 0.3)
EVENT_HOUR = DAYS[0] * 24 + 20
STATION, VENUE = len(FEATURES.half_edge_xy) - 1, len(FEATURES.half_edge_xy) // 2


def simulate_trips_to(prior, half_edge, count, rng, hourly_weights):
    """Simulate trips of `prior` that all end on one half-edge."""
    weekly = prior.demand.weekly[names.INTERNAL]
    is_destination = np.arange(len(weekly.half_edge_zones)) == half_edge
    districts = np.arange(len(weekly.district_pair_probabilities))
    is_district = districts == weekly.half_edge_zones[half_edge] // 4
    weekly = replace(
        weekly,
        district_pair_probabilities=weekly.district_pair_probabilities * is_district,
        destination_probabilities=is_destination.astype(float),
        factors={},
    )
    demand = replace(
        prior.demand, weekly={names.INTERNAL: weekly}, hourly_weights=hourly_weights, factors={}
    )
    return priors.simulate_trips(replace(prior, demand=demand), count, rng)


@pytest.fixture(scope="module")
def counts():
    """Count a fleet with a congested south, an event, and rides to an external station."""
    rng, known = np.random.default_rng(0), make_known_prior()
    period_factors = np.ones((PERIOD_COUNT, NETWORK.edge_count))
    period_factors[AFTERNOON_PEAK, IS_CONGESTED] = 2
    all_hours = np.ones((len(DAYS), 24))
    known = replace(
        known,
        demand=replace(known.demand, hourly_weights=all_hours),
        travel_time=replace(known.travel_time, period_factors=period_factors, factors={}),
    )
    outbound = simulate_trips_to(known, STATION, 1000, rng, all_hours)
    outbound = replace(outbound, stored_external_ends=np.tile([False, True], (1000, 1)))
    is_event_hour = DAYS[:, None] * 24 + np.arange(24) == EVENT_HOUR
    event = simulate_trips_to(known, VENUE, 200, rng, is_event_hour.astype(float))
    fleet = RoutedTrips.concatenate([priors.simulate_trips(known, 9000, rng), outbound, event])
    fleet.trips.vehicle[:] = np.arange(len(fleet)) % 500
    return priors.measure_counts(fleet, rng)


@pytest.fixture(scope="module")
def prior(counts):
    return fit_prior(counts, NETWORK, priors.FEED, TripSettings(), np.random.default_rng(1))


@pytest.fixture(scope="module")
def requests(prior):
    routed = priors.simulate_trips(prior, prior.ride_count, np.random.default_rng(2))
    return TripRequests.from_trips(routed, FEATURES, "UTC")


def test_external_rides_leave_by_their_station_only(requests):
    is_outbound = requests.external_ends[:, 1]
    assert is_outbound.sum() == pytest.approx(1000, rel=0.05)
    assert set(requests.endpoints[is_outbound, 1]) == {STATION}
    assert not requests.external_ends[:, 0].any()


def test_most_of_an_event_appears_near_its_venue_on_its_date(requests):
    offsets_m = FEATURES.half_edge_xy[requests.endpoints[:, 1]] - FEATURES.half_edge_xy[VENUE]
    is_near = np.linalg.norm(offsets_m, axis=1) < 500
    assert calendar.get_weekday(DAYS[0]) == calendar.get_weekday(DAYS[2])
    event_count, usual_count = (
        (is_near & (abs(requests.local_hour - hour) <= 2)).sum()
        for hour in (EVENT_HOUR, EVENT_HOUR + 7 * 24)
    )
    assert 100 < event_count - usual_count < 250


def test_congestion_appears_in_its_area_and_period_only(prior):
    factors = prior.travel_time.period_factors
    ratios = factors[:, IS_CONGESTED].mean(axis=1) / factors[:, ~IS_CONGESTED].mean(axis=1)
    assert ratios[AFTERNOON_PEAK] / ratios[NIGHT] == pytest.approx(2, rel=0.3)


def test_spends_pool_when_they_measured_different_tables(counts):
    internal_values, internal_variances = (
        {
            name: table
            for name, table in tables.items()
            if "/" not in name and name not in names.STATION_AXES
        }
        for tables in (counts.values, counts.variances)
    )
    earlier = replace(counts, values=internal_values, variances=internal_variances, sparse={})
    merged = merge_counts_on_network(
        [(earlier, NETWORK), (counts, NETWORK), (counts, NETWORK)], NETWORK
    )
    assert merged.total_trip_count == pytest.approx(3 * counts.total_trip_count)
    for name, table in counts.sparse.items():
        np.testing.assert_allclose(merged.sparse[name].values, 2 * table.values)
        np.testing.assert_allclose(merged.sparse[name].exposures, 2 * table.exposures)
