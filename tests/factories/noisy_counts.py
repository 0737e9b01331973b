"""The few noisy tables that a release's error model reads."""

import numpy as np

from ghostfleet_assets.core.calendar import get_local_day
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import BinningScheme
from ghostfleet_assets.prior.model.noisy_counts import NoisyCounts
from tests.factories.fleets import NETWORK


def make_noisy_counts(routed, *, sigma=3.0, timezone="UTC"):
    """Count trips on `NETWORK`, in one zone, with Gaussian noise of deviation `sigma`."""
    rng, routes = np.random.default_rng(0), routed.routes
    days, day_counts = np.unique(get_local_day(routed.trips.start_s, timezone), return_counts=True)
    weights = np.repeat(routes.sizes**-0.5, routes.sizes)
    tables = {
        names.TRIP_TOTAL: np.array([len(routed)]),
        names.DAY: day_counts,
        names.DISTRICT_PAIR: np.array([[len(routed)]]),
        names.ROAD_USE: np.bincount(routes.edges, weights, NETWORK.edge_count),
    }
    return NoisyCounts(
        values={name: rng.normal(table, sigma) for name, table in tables.items()},
        variances={name: np.full(table.shape, sigma**2) for name, table in tables.items()},
        days=days,
        binning=BinningScheme(np.zeros(NETWORK.edge_count, int), 1.0),
    )
