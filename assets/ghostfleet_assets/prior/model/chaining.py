"""The trip chaining model: the distributions that synthetic vehicle-days should have."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from ghostfleet_assets.core.arrays import Floats, StoredKey

SHIFT_SIZE_BOUNDS = np.array(
    [1, 2, 4, 7, 11, 15, 19, 23, 27, 31, 35, 40, 46, 53, 62, 75, 95, 130, 200]
)
"""The bin edges of `SHIFT_SIZE`, including the two outer ones."""
SHIFT_SIZE_CENTERS = (SHIFT_SIZE_BOUNDS[:-1] + SHIFT_SIZE_BOUNDS[1:] - 1) / 2
MAX_DEADHEAD_SPEED_MPS = 20.0
"""In a straight line, over a whole wait."""


@dataclass(frozen=True)
class TripChainingModel:
    """The target distributions of vehicle-days.

    Attributes:
        wait_deadhead_probabilities: The joint distribution over `WAIT` and `DEADHEAD` bins.
        shift_size_probabilities: The distribution over `SHIFT_SIZE` bins.
        table_probabilities: By name, other `VEHICLE_DAY_TABLES`, each scaled to sum to 1. It lacks
            those that were not measured, as in version 1, or that hold only noise.
        vacant_hours_per_trip: The total of `VACANT_HOUR` for each trip, if it has that table.
    """

    wait_deadhead_probabilities: Annotated[Floats, StoredKey("succession_shares")]
    shift_size_probabilities: Annotated[Floats, StoredKey("size_shares")]
    table_probabilities: Annotated[dict[str, Floats], StoredKey("table_shares")] = field(
        default_factory=dict
    )
    vacant_hours_per_trip: Annotated[float | None, StoredKey("vacant_hours_per_trip")] = None

    @property
    def wait_probabilities(self) -> Floats:
        """The distribution over `WAIT` bins."""
        probabilities: Floats = self.wait_deadhead_probabilities.sum(axis=1)
        return probabilities

    @property
    def mean_shift_size(self) -> float:
        """The mean number of trips of a vehicle-day."""
        return float(self.shift_size_probabilities @ SHIFT_SIZE_CENTERS)
