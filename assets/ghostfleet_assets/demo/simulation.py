"""The demo's city, demand and fleet, generated from one seed."""

from datetime import date

import numpy as np

from ghostfleet_assets.demo.airport import Airport
from ghostfleet_assets.demo.city import build_city
from ghostfleet_assets.demo.demand import DemandModel
from ghostfleet_assets.demo.dispatch import Drivers, schedule_legs
from ghostfleet_assets.demo.driving import SimulatedFixes, simulate_fixes
from ghostfleet_assets.demo.routing import ShortestPathTable


class Simulation:
    """A deterministic simulation of a taxi fleet on the map `network`, and beyond it."""

    def __init__(self, *, vehicle_count: int, seed: int) -> None:
        rng = np.random.default_rng([seed, 0])
        self.network = build_city(seed)
        self._seed = seed
        self._airport = Airport.from_city(self.network)
        self._demand = DemandModel(self.network, rng)
        self._paths = ShortestPathTable(self._airport.network, rng, self.network.edge_count)
        self._drivers = Drivers.from_demand(rng, self._demand, vehicle_count)

    def simulate_day(self, day: date) -> SimulatedFixes:
        """Simulate the shifts that start on `day`. The result is independent of other calls."""
        rng = np.random.default_rng([self._seed, day.toordinal()])
        is_weekend = day.weekday() >= 5
        legs = schedule_legs(
            rng, self._drivers, self._demand, self._airport, self._paths, is_weekend=is_weekend
        )
        return simulate_fixes(rng, legs, self._drivers, self._paths)
