"""A fleet's rides and its empty legs, which are exported alike but to separate files."""

from dataclasses import dataclass

from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.core.synthetic_fleet import SyntheticFleet
from ghostfleet_assets.export.constants import (
    EMPTY_LEGS_FILE,
    EMPTY_ROUTES_FILE,
    ROUTES_FILE,
    TRAJECTORIES_FILE,
)


@dataclass(frozen=True)
class TripGroup:
    """The rides or the empty legs of a sample.

    Attributes:
        routed: The trips before jitter.
        first_trip_id: Trip i has the `trip_id` `first_trip_id + i`.
        fixes_file: The name of the Parquet file of their fixes.
        routes_file: The name of the file of their routes.
    """

    routed: RoutedTrips
    first_trip_id: int
    fixes_file: str
    routes_file: str


def list_trip_groups(fleet: SyntheticFleet) -> list[TripGroup]:
    """Return the rides, then the empty legs if there is at least one."""
    groups = [TripGroup(fleet.rides, 0, TRAJECTORIES_FILE, ROUTES_FILE)]
    if fleet.empty_legs:
        groups.append(
            TripGroup(fleet.empty_legs, len(fleet.rides), EMPTY_LEGS_FILE, EMPTY_ROUTES_FILE)
        )
    return groups
