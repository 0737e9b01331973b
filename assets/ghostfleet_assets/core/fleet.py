"""The real fleet's projected trips, and the metadata stored beside them. All of it is private."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ValidationError

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools, Floats, Ints, StoredKey, load_arrays
from ghostfleet_assets.core.partitions import PartitionHeader, PartitionMerger, select_partitions
from ghostfleet_assets.core.trips import Trips
from ghostfleet_resources.errors import StorageError
from ghostfleet_resources.storage.artifact_store import Artifact
from ghostfleet_resources.storage.format_version import parse_versioned_json

INDEX_FILE = "index.json"
INDEX_FORMAT_VERSION = 2


@dataclass(frozen=True)
class FeedMetadata:
    """The time zone, interval and days of a feed. Field names are stored keys in JSON too.

    In `FleetMetadata` the values are exact. In a prior they are declared in the settings or
    estimated from noisy counts, and only those are published.
    """

    timezone: Annotated[str, StoredKey("timezone")]
    interval_s: Annotated[float, StoredKey("interval_s")]
    first_day: Annotated[int, StoredKey("first_day")]
    last_day: Annotated[int, StoredKey("last_day")]
    """The last complete day: the feed has passed its end by the longest ride."""
    marks_rides: Annotated[bool, StoredKey("marks_rides")]
    """Whether occupancy or trip ids delimit rides. If not, stay points delimit trips."""


class HeldBackRows(BaseModel):
    """Counts of the rows that are dated after the feed's days, by reason."""

    future: int = 0
    """After today."""
    ahead_of_fleet: int = 0
    """From a minority of vehicles, long after the others' last rows."""
    after_last_day: int = 0
    """After `gps.last_day`."""


class DayStatistics(BaseModel):
    """One day's usable rows, for the checks before a spend."""

    vehicle_count: int
    row_count: int
    dropped: dict[str, int]
    """Row counts by drop reason."""
    vehicle_aliases: list[tuple[str, str]]
    """Pairs of vehicle ids under which the same ride appeared."""
    nested_ride_count: int
    """The duplicates that were a part of another ride of the same vehicle."""


class FleetMetadata(BaseModel):
    """The `index.json` of projected and matched trips. Version 1 ends at `held_out`."""

    format_version: int = INDEX_FORMAT_VERSION
    feed: FeedMetadata
    vehicle_ids: list[str]
    """Indexed by `Trips.vehicle`."""
    held_out: list[bool]
    """Per vehicle."""
    is_last_day_ambiguous: bool = False
    """Whether one more vehicle's rows would make a day after `feed.last_day` complete."""
    held_back_rows: HeldBackRows = HeldBackRows()
    unusable_file_count: int = 0
    days: dict[int, DayStatistics] = {}

    @classmethod
    def load(cls, artifact: Artifact) -> Self:
        """Read an artifact's metadata, or raise `StorageError`."""
        file = artifact.directory / INDEX_FILE
        try:
            return parse_versioned_json(file, file.read_bytes(), cls, INDEX_FORMAT_VERSION)
        except OSError, ValidationError:
            # Not chained: a validation error quotes vehicle ids.
            raise StorageError(f"{file} is missing or damaged. Restore it from a backup.") from None

    def save(self, directory: Path) -> None:
        """Write the metadata into an artifact's directory."""
        (directory / INDEX_FILE).write_text(self.model_dump_json(), encoding="utf-8")

    def select_held_out(self, trip_counts: Counter[str]) -> Counter[str]:
        """Select the held-out vehicles from trip counts by vehicle id."""
        vehicles = zip(self.vehicle_ids, self.held_out, strict=True)
        return +Counter({id_: trip_counts[id_] for id_, is_held_out in vehicles if is_held_out})

    def list_held_back_notices(self) -> list[str]:
        """Describe the input that no spend will read until the user acts."""
        rows = self.held_back_rows
        notices = {
            f"{rows.future:,} rows are dated after today, and are held back. Check those "
            "vehicles' clocks, gps.clock and gps.day_first.": rows.future,
            f"{rows.ahead_of_fleet:,} rows of a few vehicles are dated long after the rest of the "
            "fleet's, and are held back. Correct their times; if they are right, set gps.last_day "
            "to their last complete day.": rows.ahead_of_fleet,
            f"{rows.after_last_day:,} rows are dated after gps.last_day, and are held back. Unset "
            "or raise gps.last_day to read them.": rows.after_last_day,
            f"In {self.unusable_file_count:,} input files most rows are unusable. "
            "`ghostfleet inspect` counts them by reason.": self.unusable_file_count,
            "Too few vehicles have reported since the last day ended to tell whether it is "
            "complete. Wait for more rows, or set gps.last_day.": self.is_last_day_ambiguous,
        }
        return [notice for notice, applies in notices.items() if applies]


@dataclass(frozen=True)
class Rides:
    """Per trip: the ride of which it is a part. A gap splits a ride into several trips."""

    number: Annotated[Ints, StoredKey("number")]
    mark: Annotated[Ints, StoredKey("mark")]
    """The hash of its trip id, or 1 in a feed that has none."""
    end_s: Annotated[Floats, StoredKey("end_s")]
    """The time of its last fix, which may be in no trip."""
    start_s: Annotated[Floats, StoredKey("start_s")]
    """The time of its first fix, which may be in no trip."""
    open_ends: Annotated[Bools, StoredKey("open_ends")]
    """Shape `(n, 2)`: whether rows that are not in the input could extend its start and its end."""

    def take(self, rows: Ints | slice) -> Rides:
        """Select trips."""
        return Rides(*(array[rows] for array in vars(self).values()))

    @staticmethod
    def concatenate(chunks: Sequence[Rides]) -> Rides:
        """Join chunks in order."""
        return Rides(*map(np.concatenate, zip(*(vars(c).values() for c in chunks), strict=True)))


@dataclass(frozen=True)
class TripPartition(PartitionHeader):
    """A partition of projected trips: those that start on one local day, by vehicle and time.

    The `ride_` arrays are those of `Rides`. Version 1 lacks the last two.
    """

    time_s: Annotated[Floats, StoredKey("time_s")]
    xy: Annotated[Floats, StoredKey("xy")]
    ride: Annotated[Ints, StoredKey("rides.number")]
    """Per trip: the row of its ride's first trip."""
    ride_mark: Annotated[Ints, StoredKey("rides.mark")]
    ride_end_s: Annotated[Floats, StoredKey("rides.end_s")]
    ride_start_s: Annotated[Floats | None, StoredKey("rides.start_s")] = None
    ride_open_ends: Annotated[Bools | None, StoredKey("rides.open_ends")] = None

    @classmethod
    def from_rides(cls, trips: Trips, rides: Rides, vehicle_ids: Sequence[str]) -> Self:
        """Build the partition of `trips`, whose vehicles are indices into `vehicle_ids`."""
        _, first_trips, ride = np.unique(rides.number, return_index=True, return_inverse=True)
        rides = replace(rides, number=first_trips[ride].astype("i4"))
        header = PartitionHeader.from_trips(trips, vehicle_ids)
        ride_arrays = {f"ride_{name}": array for name, array in vars(rides).items()}
        ride = ride_arrays.pop("ride_number")
        return cls(**vars(header), time_s=trips.time_s, xy=trips.xy, ride=ride, **ride_arrays)

    @property
    def trips(self) -> Trips:
        """The trips, whose vehicles are indices into `vehicle_ids`."""
        return Trips(ragged.sizes_to_offsets(self.sizes), self.vehicle, self.time_s, self.xy)

    @property
    def rides(self) -> Rides:
        """Each trip's ride."""
        start_s, open_ends = self.ride_start_s, self.ride_open_ends
        if start_s is None or open_ends is None:
            start_s, open_ends = self.trips.start_s[self.ride], np.zeros((len(self.ride), 2), bool)
        return Rides(self.ride, self.ride_mark, self.ride_end_s, start_s, open_ends)


@dataclass(frozen=True)
class VacantRuns(PartitionHeader):
    """One local day's runs of vacant fixes, by vehicle and time."""

    time_s: Annotated[Floats, StoredKey("time_s")]
    xy: Annotated[Floats, StoredKey("xy")]

    @classmethod
    def from_runs(cls, runs: Trips, vehicle_ids: Sequence[str]) -> Self:
        """Build the stored form of `runs`, whose vehicles are indices into `vehicle_ids`."""
        header = PartitionHeader.from_trips(runs, vehicle_ids)
        return cls(**vars(header), time_s=runs.time_s, xy=runs.xy)


@dataclass(frozen=True)
class FullTripPartition(TripPartition):
    """A partition as it is written. Most readers load only its `TripPartition`."""

    vacant: Annotated[VacantRuns | None, StoredKey("vacant")] = None


@dataclass(frozen=True)
class _VacantHeader:
    header: Annotated[PartitionHeader | None, StoredKey("vacant")] = None


@dataclass(frozen=True)
class _VacantFixes:
    time_s: Annotated[Floats, StoredKey("vacant.time_s")]
    xy: Annotated[Floats, StoredKey("vacant.xy")]


@dataclass(frozen=True)
class Fleet:
    """Merged partitions, sorted by vehicle and then time. Incomplete days are included.

    Attributes:
        ride: Per trip, a number that the trips of one ride share.
        held_out: Per trip, whether its vehicle is held out.
    """

    feed: FeedMetadata
    trips: Trips
    ride: Ints
    held_out: Bools

    @classmethod
    def load(cls, artifact: Artifact, days: Container[int] | None = None) -> Self:
        """Load `days` of a `projected_trips` artifact, or all of them."""
        return cls.from_partitions(
            FleetMetadata.load(artifact), select_partitions(artifact, days).partition_files
        )

    @staticmethod
    def load_vacant(artifact: Artifact, days: Container[int] | None = None) -> tuple[Trips, Bools]:
        """Load the vacant runs of `days` of a `projected_trips` artifact, or of all its days.

        A run is consecutive vacant fixes, possibly only one, within one local day and without a
        gap over `trips.max_gap_s`. It may be stationary, or beyond the map. There are none in
        version 1, in a feed without vacant fixes, or on a day without trips.

        Returns:
            The runs, sorted by vehicle and then time, and whether each one's vehicle is held out.
        """
        metadata = FleetMetadata.load(artifact)
        headers = {
            file: header
            for file in select_partitions(artifact, days).partition_files
            if (header := load_arrays(_VacantHeader, file).header)
        }
        merger = PartitionMerger(list(headers.values()), metadata.vehicle_ids)
        offsets = merger.compute_offsets([header.sizes for header in headers.values()])
        runs = Trips(offsets, merger.vehicle, np.empty(offsets[-1]), np.empty((offsets[-1], 2)))
        for index, file in enumerate(headers):
            day, fixes = load_arrays(_VacantFixes, file), merger.get_item_indices(offsets, index)
            runs.time_s[fixes], runs.xy[fixes] = day.time_s, day.xy
        return runs, np.array(metadata.held_out)[runs.vehicle]

    @classmethod
    def from_partitions(cls, metadata: FleetMetadata, files: Sequence[Path]) -> Self:
        """Merge partition files, which must be in order of day."""
        headers = [load_arrays(PartitionHeader, file) for file in files]
        merger = PartitionMerger(headers, metadata.vehicle_ids)
        offsets = merger.compute_offsets([header.sizes for header in headers])
        trips = Trips(offsets, merger.vehicle, np.empty(offsets[-1]), np.empty((offsets[-1], 2)))
        ride = np.empty(len(trips), np.int64)
        for index, file in enumerate(files):
            day, rows = load_arrays(TripPartition, file), merger.rows[index]
            fixes = merger.get_item_indices(offsets, index)
            trips.time_s[fixes], trips.xy[fixes], ride[rows] = day.time_s, day.xy, rows[day.ride]
        return cls(metadata.feed, trips, ride, np.array(metadata.held_out)[trips.vehicle])


def count_trips_by_vehicle(files: Iterable[Path]) -> Counter[str]:
    """Count the trips in partition files by vehicle id, without loading their fixes."""
    trip_counts = Counter[str]()
    for file in files:
        header = load_arrays(PartitionHeader, file)
        counts = np.bincount(header.vehicle).tolist()
        trip_counts.update(dict(zip(header.vehicle_ids, counts, strict=True)))
    return trip_counts
