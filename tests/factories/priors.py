"""A simulated fleet with known properties, its counts with seeded noise, and its fitted prior."""

from functools import cache
from unittest.mock import patch

import numpy as np

from ghostfleet_assets.core import calendar
from ghostfleet_assets.core.fleet import FeedMetadata
from ghostfleet_assets.core.motion import Motion
from ghostfleet_assets.prior.fitting.fit import fit_prior
from ghostfleet_assets.prior.measurement.counting import count_with_noise
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.privacy import counts
from ghostfleet_resources.settings.inputs import TripSettings
from tests.factories import fleets, spends
from tests.factories.geometry import CORNER_XY

NETWORK = fleets.NETWORK
FEATURES = NetworkFeatures(NETWORK)
FEED = FeedMetadata("UTC", 40, 0, 0, True)
DAYS = np.array([20_000, 20_002, 20_007])
"""A Friday, a Sunday and the next Friday."""
MAX_ORIGIN_X = CORNER_XY[0] + 1500
"""Every trip of the fleet starts on an edge whose tail is west of this."""
_SPEND = spends.make_spend(
    mechanisms=spends.MECHANISMS.model_copy(update={"counts_mu": 2}),
    format_version=2,
    declared_days=tuple(map(calendar.to_date, DAYS[[0, -1]].tolist())),
)
"""Its large budget gives the busier tables noise with a deviation of about 3."""


@cache
def make_known_fleet():
    """Make trips that start in the west, on `DAYS`, with half of them on the last day."""
    rng = np.random.default_rng(0)
    routes = fleets.sample_routes(18_000, rng)
    first_nodes = NETWORK.edge_tail[routes.edges[routes.offsets[:-1]]]
    routes = routes.take(NETWORK.node_xy[first_nodes, 0] < MAX_ORIGIN_X)
    routed = fleets.simulate_trips(routes, np.sort(rng.integers(60, size=len(routes))), rng)
    trips = routed.trips
    day_indices = calendar.get_local_day(trips.start_s, "UTC") - DAYS[0]
    trips.vehicle[day_indices == 3] += 60
    added_days = DAYS[day_indices.clip(max=2)] - DAYS[0] - day_indices
    trips.time_s[:] += (added_days * calendar.DAY_S).repeat(trips.sizes)
    return routed


def measure_counts(routed, rng, features=FEATURES, binning=None):
    """Measure `routed` as a spend does, with Gaussian noise from `rng`."""

    def add_seeded_noise(values, scale):
        return rng.normal(values, scale).astype(np.int64)

    with patch.object(counts, "add_discrete_gaussian", add_seeded_noise):
        return count_with_noise(spends.make_training_set(routed), features, _SPEND, binning=binning)


@cache
def make_known_counts():
    """Count `make_known_fleet()`."""
    return measure_counts(make_known_fleet(), np.random.default_rng(1))


@cache
def make_known_prior():
    """Fit a prior to `make_known_counts()`."""
    return fit_prior(make_known_counts(), NETWORK, FEED, TripSettings(), np.random.default_rng(2))


def simulate_trips(prior, count, rng, features=FEATURES):
    """Sample plans from `prior`, and give them simulated motion."""
    plans = prior.sample_plans(features, count, rng)
    return Motion.simulate(plans, rng).to_routed_trips(
        plans, features.network, prior.travel_time.period_edge_seconds
    )
