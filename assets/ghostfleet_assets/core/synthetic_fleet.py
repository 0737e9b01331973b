"""The synthetic fleet: rides, their shifts, and the empty legs between them."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from ghostfleet_assets.core.arrays import Ints, StoredKey, load_arrays, save_arrays
from ghostfleet_assets.core.routes import ROUTED_FILE, RoutedTrips
from ghostfleet_resources.storage.artifact_store import Artifact, StagedArtifact

SHIFTS_FILE = "shifts.npz"
EMPTY_LEGS_FILE = "empty_legs.npz"
MAX_SHIFT_WAIT_S = 7200
"""A longer time between two rides ends a shift."""


@dataclass(frozen=True)
class RideChains:
    """The order in which vehicles take rides. The arrays have shape `(ride_count,)`.

    Attributes:
        shift: Each ride's shift, numbered from 0. A shift continues across midnight.
        previous_ride: The ride that the same car made before, or -1. It may be on the previous
            day, and so of another `Trips.vehicle`, or in the previous shift.
    """

    shift: Annotated[Ints, StoredKey("shift")]
    previous_ride: Annotated[Ints, StoredKey("previous_ride")]

    @classmethod
    def from_vehicles(cls, vehicle: Ints) -> Self:
        """Make one shift of each vehicle's rides, which must be sorted by vehicle and time."""
        is_first = np.diff(vehicle, prepend=-1) != 0
        return cls(vehicle, np.where(is_first, -1, np.arange(len(vehicle)) - 1))


@dataclass(frozen=True)
class SyntheticFleet:
    """The contents of a `synthetic_sample`. Times are in UTC.

    Attributes:
        rides: Sorted by vehicle and then time. A vehicle has the rides that start on one local day.
        chains: The rides' shifts.
        empty_legs: The driving between consecutive rides, sorted by vehicle and then time. A leg
            has the vehicle of the ride before it. `None` if the model has no empty driving.
    """

    rides: RoutedTrips
    chains: RideChains
    empty_legs: RoutedTrips | None = None

    @classmethod
    def load(cls, artifact: Artifact) -> Self:
        """Read a `synthetic_sample` artifact. That of version 1 has only rides."""
        rides = RoutedTrips.load(artifact)
        files, directory = artifact.record.files, artifact.directory
        chains = (
            load_arrays(RideChains, directory / SHIFTS_FILE)
            if SHIFTS_FILE in files
            else RideChains.from_vehicles(rides.trips.vehicle)
        )
        if EMPTY_LEGS_FILE not in files:
            return cls(rides, chains)
        return cls(rides, chains, load_arrays(RoutedTrips, directory / EMPTY_LEGS_FILE))

    def save(self, staged: StagedArtifact) -> None:
        """Write the fleet into a `synthetic_sample` artifact."""
        save_arrays(self.rides, staged.directory / ROUTED_FILE)
        save_arrays(self.chains, staged.directory / SHIFTS_FILE)
        if self.empty_legs is not None:
            save_arrays(self.empty_legs, staged.directory / EMPTY_LEGS_FILE)
