"""Synthetic fleets with external rides and empty legs, which copy no real trip."""

from dataclasses import replace

import numpy as np

from ghostfleet_assets.core.synthetic_fleet import RideChains, SyntheticFleet
from tests.factories.fake_workspace import make_independent_sample


def make_synthetic_fleet(seed=1):
    """Return independent rides and legs. Odd vehicles have no legs."""
    rides, legs = make_independent_sample(seed), make_independent_sample(seed + 100)
    external_ends = np.random.default_rng(seed).random((len(rides), 2)) < 0.05
    has_legs = (legs.trips.vehicle % 2 == 0) & (legs.trips.vehicle <= rides.trips.vehicle.max())
    return SyntheticFleet(
        replace(rides, stored_external_ends=external_ends),
        RideChains.from_vehicles(rides.trips.vehicle // 2),
        legs.take(has_legs),
    )
