"""The privacy unit: neighboring datasets differ by one, added or removed."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ghostfleet_assets.core.arrays import Ints
from ghostfleet_resources.errors import SettingsError
from ghostfleet_resources.settings.generator import PrivacySettings, PrivacyUnit


@dataclass(frozen=True)
class PrivacyUnits:
    """The grouping of trips into privacy units.

    Attributes:
        unit_indices: Per trip, its unit, numbered from 0.
        max_trips: The contribution bound: a unit with more trips is scaled down. It must be public
            or a DP output.
        day_count: The number of days over which one unit can extend. Likewise.
    """

    kind: PrivacyUnit
    unit_indices: Ints
    max_trips: int
    day_count: int

    @classmethod
    def from_trips(
        cls, kind: PrivacyUnit, vehicle: Ints, day: Ints, *, max_trips: int, day_count: int
    ) -> Self:
        """Group trips, given each one's vehicle and local day."""
        if kind == "trip":
            return cls.from_trip_count(len(vehicle))
        keys = np.column_stack([vehicle, day] if kind == "vehicle_day" else [vehicle])
        _, unit_indices = np.unique(keys, axis=0, return_inverse=True)
        return cls(kind, unit_indices, max_trips, day_count if kind == "vehicle" else 1)

    @classmethod
    def from_trip_count(cls, trip_count: int) -> Self:
        """Make each trip its own unit."""
        return cls("trip", np.arange(trip_count), max_trips=1, day_count=1)

    @property
    def count(self) -> int:
        """The number of units. It is exact, so it must never determine a parameter."""
        return int(self.unit_indices.max(initial=-1)) + 1


def resolve_unit(privacy: PrivacySettings, *, marks_rides: bool) -> PrivacyUnit:
    """Return the unit for a feed. Without occupancy or trip ids, the default is `vehicle_day`.

    Raises:
        SettingsError: If `privacy.unit` is set to "trip" for such a feed.
    """
    if marks_rides or privacy.unit != "trip":
        return privacy.unit
    if "unit" not in privacy.model_fields_set:
        return "vehicle_day"
    raise SettingsError(
        'privacy.unit is "trip", but the feed has neither occupancy nor trip ids, so no ride can '
        'be isolated and that guarantee would not hold. Set privacy.unit = "vehicle_day", or name '
        "such a column in [gps.columns]."
    )
