"""The real fleet in each form with which synthetic trips are compared. All of it is private."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ghostfleet_assets.core.arrays import Bools
from ghostfleet_assets.core.fleet import Fleet
from ghostfleet_assets.core.matched_fleet import MatchedFleet
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.gates.on_map import MapClipper
from ghostfleet_resources.settings.root import Settings


@dataclass(frozen=True)
class RealReference:
    """The real trips of training and held-out vehicles.

    Attributes:
        rides: The rides as raw fixes, including those beyond the map.
        matched: The rides after map matching.
        network: The road network of `matched`.
        settings: The workspace's settings.
        vacant: The runs of vacant fixes, which are not matched. None or empty without any.
    """

    rides: Fleet
    matched: MatchedFleet
    network: RoadNetwork
    settings: Settings
    vacant: Fleet | None = None

    @cached_property
    def clipper(self) -> MapClipper:
        """Clips trips to `network`."""
        return MapClipper(self.network, self.settings)

    @property
    def rides_on_map(self) -> Fleet:
        """The on-map part of each ride."""
        return self._clipped_rides[0]

    def build_ride_variants(self) -> Fleet:
        """Return every raw ride, and also its on-map part if that differs: either may be copied."""
        on_map, is_clipped = self._clipped_rides
        return concatenate_fleets(self.rides, filter_fleet(on_map, is_clipped))

    @cached_property
    def _clipped_rides(self) -> tuple[Fleet, Bools]:
        return self.clipper.clip_fleet(self.rides, self.matched)


def filter_fleet(fleet: Fleet, is_selected: Bools) -> Fleet:
    """Return the trips of `fleet` that `is_selected` masks."""
    trips = fleet.trips.take(is_selected)
    return Fleet(fleet.feed, trips, fleet.ride[is_selected], fleet.held_out[is_selected])


def concatenate_fleets(first: Fleet, second: Fleet) -> Fleet:
    """Join two sets of trips of the same vehicles. The result is not sorted."""
    if not len(second.trips):
        return first
    return replace(
        first,
        trips=Trips.concatenate([first.trips, second.trips]),
        ride=np.append(first.ride, second.ride),
        held_out=np.append(first.held_out, second.held_out),
    )
