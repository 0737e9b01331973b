"""Day partitions: trips are stored in one file per local day, which no other day can change.

A partition names its vehicles by id. They are numbered only when partitions are merged.
"""

import io
import json
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Annotated

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Ints, StoredKey, save_arrays
from ghostfleet_assets.core.calendar import to_date, to_day
from ghostfleet_assets.core.trips import Trips
from ghostfleet_resources.storage.artifact_store import Artifact, ArtifactStore

_EMPTY = np.empty(0, np.int32)


@dataclass(frozen=True)
class PartitionHeader:
    """The small arrays of a partition, which can be loaded without its fixes."""

    vehicles_json: Annotated[str, StoredKey("vehicles_json")]
    vehicle: Annotated[Ints, StoredKey("vehicle")]
    """Per trip: its index in `vehicle_ids`."""
    sizes: Annotated[Ints, StoredKey("sizes")]
    """Per trip: its number of fixes."""

    @staticmethod
    def from_trips(trips: Trips, vehicle_ids: Sequence[str]) -> PartitionHeader:
        """Build the header of `trips`, whose vehicles are indices into `vehicle_ids`."""
        numbers, vehicle = np.unique(trips.vehicle, return_inverse=True)
        ids = [vehicle_ids[number] for number in numbers]
        return PartitionHeader(
            json.dumps(ids), vehicle.astype(np.int32), trips.sizes.astype(np.int32)
        )

    @property
    def vehicle_ids(self) -> list[str]:
        """The ids of the vehicles that have a trip on this day."""
        return list(json.loads(self.vehicles_json))


def write_day_partition(
    store: ArtifactStore, day: int, partition: PartitionHeader, cache_key: str = ""
) -> str:
    """Store a partition, unless an identical one exists, and return its file name."""
    save_arrays(partition, buffer := io.BytesIO())
    return store.write_partition(
        f"{to_date(day)}-{cache_key}".rstrip("-"), ".npz", buffer.getvalue()
    )


def parse_partition_day(file_name: str) -> int:
    """Parse the day from a partition's file name."""
    return to_day(date.fromisoformat(file_name[: len("yyyy-mm-dd")]))


def parse_partition_key(file_name: str) -> str:
    """Parse the cache key from a partition's file name."""
    return file_name.partition(".")[0][len("yyyy-mm-dd-") :]


def get_partition_files(artifact: Artifact) -> dict[int, Path]:
    """Return an artifact's partition files by day."""
    return {parse_partition_day(file.name): file for file in artifact.partition_files}


def select_partitions(artifact: Artifact, days: Container[int] | None) -> Artifact:
    """Return a view of the artifact with only the partitions of `days`, or all if it is None."""
    names = [
        name for name in artifact.record.parts if days is None or parse_partition_day(name) in days
    ]
    return replace(artifact, record=artifact.record.model_copy(update={"parts": names}))


def count_new_days(artifact: Artifact, previous: Artifact | None) -> dict[str, int]:
    """Count the partitions that `artifact` adds to and reuses from `previous`."""
    names = set(artifact.record.parts)
    reused_names = names.intersection(previous.record.parts if previous else ())
    return {"new_days": len(names) - len(reused_names), "reused_days": len(reused_names)}


class PartitionMerger:
    """Maps partitions' trips to their rows when all are sorted by vehicle, then time.

    Each partition can then be copied straight to its rows, so a history is in memory only once.

    Attributes:
        vehicle: Per merged trip, its index in `vehicle_ids`.
        rows: Per partition, the merged row of each of its trips.
    """

    def __init__(self, headers: Sequence[PartitionHeader], vehicle_ids: Sequence[str]) -> None:
        numbers = {vehicle_id: number for number, vehicle_id in enumerate(vehicle_ids)}
        vehicles = [
            np.array([numbers[vehicle_id] for vehicle_id in header.vehicle_ids], "i4")[
                header.vehicle
            ]
            for header in headers
        ]
        vehicle = np.concatenate([_EMPTY, *vehicles])
        self._order = np.argsort(vehicle, kind="stable")
        self.vehicle = vehicle[self._order]
        self.rows = np.split(np.argsort(self._order), np.cumsum(list(map(len, vehicles)))[:-1])

    def compute_offsets(self, sizes: Sequence[Ints]) -> Ints:
        """Compute the merged ragged offsets from each partition's row sizes."""
        return ragged.sizes_to_offsets(np.concatenate([_EMPTY, *sizes])[self._order])

    def get_item_indices(self, offsets: Ints, partition_index: int) -> Ints:
        """Return the indices of one partition's items in a merged flat array with `offsets`."""
        return ragged.take_rows(offsets, self.rows[partition_index])[1]
