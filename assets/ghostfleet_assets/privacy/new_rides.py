"""The uncharged rides of the input, and the matched trips among them that a spend would read."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ghostfleet_assets.core.arrays import Ints, load_arrays
from ghostfleet_assets.core.fleet import FleetMetadata
from ghostfleet_assets.core.matched_fleet import MatchedHeader
from ghostfleet_assets.core.partitions import get_partition_files
from ghostfleet_assets.privacy.charged_rides import Classification
from ghostfleet_assets.privacy.units import PrivacyUnits
from ghostfleet_resources.settings.generator import PrivacyUnit
from ghostfleet_resources.storage.artifact_store import Artifact


@dataclass(frozen=True)
class NewRides:
    """The uncharged rides of complete days. All of it is exact.

    Attributes:
        training_rows: By day, the rows of the matched partition that a spend would train on.
        training_days: Per such trip, its day.
        training_units: Their privacy units.
    """

    classification: Classification
    training_rows: dict[int, Ints]
    training_days: Ints
    training_units: PrivacyUnits

    @classmethod
    def from_classification(
        cls,
        classification: Classification,
        matched: Artifact,
        metadata: FleetMetadata,
        unit: PrivacyUnit,
    ) -> Self:
        """Select the new rides' trips in `matched`, other than those of held-out vehicles."""
        files, is_held_out = get_partition_files(matched), np.array(metadata.held_out)
        numbers = {vehicle_id: number for number, vehicle_id in enumerate(metadata.vehicle_ids)}
        rows, vehicles = dict[int, Ints](), [np.empty(0, int)]
        for day, rides in classification.days.items():
            header = load_arrays(MatchedHeader, files[day])
            vehicle = np.array([numbers[id_] for id_ in header.vehicle_ids], int)[header.vehicle]
            is_read = rides.is_trip_read[header.source_trip]
            rows[day] = np.flatnonzero(is_read & ~is_held_out[vehicle])
            vehicles.append(vehicle[rows[day]])
        days = np.repeat(np.array(list(rows), int), list(map(len, rows.values())))
        units = PrivacyUnits.from_trips(
            unit, np.concatenate(vehicles), days, max_trips=1, day_count=1
        )
        return cls(classification, rows, days, units)

    @property
    def days(self) -> list[int]:
        """The days that have a new ride."""
        return [day for day, rides in self.classification.days.items() if rides.is_read.any()]

    @property
    def count(self) -> int:
        """The number of new rides, held-out and unmatched ones included."""
        return sum(int(rides.is_read.sum()) for rides in self.classification.days.values())
