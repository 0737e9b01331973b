"""The real trips of one spend. Both DP mechanisms read them from here, and no others."""

import io
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Self

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats, Ints, StoredKey, load_arrays
from ghostfleet_assets.core.calendar import get_local_day
from ghostfleet_assets.core.fleet import Fleet, FleetMetadata
from ghostfleet_assets.core.matched_fleet import MatchedFleet, MatchedHeader
from ghostfleet_assets.core.partitions import (
    PartitionHeader,
    PartitionMerger,
    get_partition_files,
    select_partitions,
)
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.privacy.ride_matching import get_spend_days, load_fingerprints
from ghostfleet_assets.privacy.spend_history import get_vacant_days
from ghostfleet_assets.privacy.units import PrivacyUnits
from ghostfleet_resources.errors import FormatVersionError, LedgerError, StorageError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import Spend
from ghostfleet_resources.settings.generator import PrivacyUnit
from ghostfleet_resources.storage.artifact_store import Artifact
from ghostfleet_resources.workspace import Workspace

_MIN_RELATIVE_INTERVAL = 0.4
"""The prior models time steps down to about this fraction of its interval."""


@dataclass(frozen=True)
class FeedEstimate:
    """The DP estimates that are stored with a spend's noisy counts. Version 1 has only `days`."""

    days: Annotated[Ints, StoredKey("days")]
    interval_s: Annotated[float | None, StoredKey("interval_s")] = None
    trips_per_unit: Annotated[int | None, StoredKey("trips_per_unit")] = None


@dataclass(frozen=True)
class DailyCounts:
    """A spend's noisy count for each of `FeedEstimate.days`, and its variance."""

    values: Annotated[Floats, StoredKey("values.day")]
    variances: Annotated[Floats, StoredKey("variances.day")]


@dataclass(frozen=True)
class RideOutcomes:
    """The `RideOutcome` and the privacy unit of each of some rides, and nothing else about them."""

    outcome: Ints
    units: PrivacyUnits


@dataclass(frozen=True)
class TrainingSet:
    """Matched trips of training vehicles, grouped into privacy units.

    Attributes:
        day: Per trip, the local day on which it starts.
        vacant: The training vehicles' runs of vacant fixes on `get_vacant_days`, as described in
            `Fleet.load_vacant` and numbered as in `routed`. A query may read a fix only if it
            lies between two trips of its vehicle in `routed`, whose units it then belongs to.
        training_outcomes: Those of every ride that the spend reads from training vehicles,
            unmatched rides included. None in version 1.
        held_out_outcomes: Likewise for held-out vehicles. Only the noisy totals may read them.
    """

    routed: RoutedTrips
    timezone: str
    day: Ints
    units: PrivacyUnits
    vacant: Trips = field(default_factory=Trips.create_empty)
    training_outcomes: RideOutcomes | None = None
    held_out_outcomes: RideOutcomes | None = None

    @classmethod
    def from_trips(
        cls, routed: RoutedTrips, timezone: str, unit: PrivacyUnit, max_trips: int
    ) -> Self:
        """Group trips into units, each bounded to `max_trips` in one day."""
        day = get_local_day(routed.trips.start_s, timezone)
        units = PrivacyUnits.from_trips(
            unit, routed.trips.vehicle, day, max_trips=max_trips, day_count=1
        )
        return cls(routed, timezone, day, units)

    def apply_estimate(self, estimate: FeedEstimate) -> Self:
        """Set the contribution bound, and downsample trips to the model's interval.

        Each trip is changed using only itself and `estimate`, so no sensitivity changes.
        """
        units = replace(self.units, max_trips=estimate.trips_per_unit or self.units.max_trips)
        if units.kind == "vehicle":
            units = replace(units, day_count=max(1, len(estimate.days)))
        routed = (
            _downsample_trips(self.routed, estimate.interval_s)
            if estimate.interval_s
            else self.routed
        )
        return replace(self, routed=routed, units=units)


def load_training_set(workspace: Workspace, ledger: Ledger, spend: Spend) -> TrainingSet:
    """Load the training trips that `spend` charged, with its estimates if they are drawn.

    Only the histograms read vacant fixes and outcomes, so those are not loaded once they are drawn.
    """
    matched = workspace.matched_trips[spend.matched_trips]
    load_trips = _load_by_interval if spend.format_version == 1 else _load_by_rows
    basis, routed = spend.basis, load_trips(matched, ledger, spend)
    training_set = TrainingSet.from_trips(routed, basis.timezone, basis.unit, spend.trips_per_unit)
    if estimate := load_noisy_counts(FeedEstimate, ledger, spend):
        return training_set.apply_estimate(estimate)
    if spend.format_version == 1:
        return training_set
    projected = workspace.projected_trips[matched.record.inputs["projected_trips"]]
    days = ledger.list_charged_partitions()[spend.id]
    rows = {day: load_fingerprints(ledger, spend.id, day).read_rows for day in days}
    vacant_days = set(get_vacant_days(spend, ledger.list_spends())).intersection(days)
    _get_verified_files(projected, days)
    vacant, is_held_out = Fleet.load_vacant(projected, vacant_days)
    training_outcomes, held_out_outcomes = _load_outcomes(matched, projected, rows, spend)
    return replace(
        training_set,
        vacant=vacant.take(~is_held_out),
        training_outcomes=training_outcomes,
        held_out_outcomes=held_out_outcomes,
    )


def load_noisy_counts[T](cls: type[T], ledger: Ledger, spend: Spend) -> T | None:
    """Read the arrays that `cls` declares from a spend's noisy counts, or None if not drawn yet."""
    if (content := ledger.get_noisy_counts(spend)) is None:
        return None
    try:
        return load_arrays(cls, io.BytesIO(content))
    except FormatVersionError:
        raise
    except StorageError as error:
        raise LedgerError(
            f"{ledger.name}: the noisy counts of spend {spend.id} are damaged. Restore the ledger "
            "from a backup, or leave the spend out with `ghostfleet exclude`."
        ) from error


def _load_by_rows(matched: Artifact, ledger: Ledger, spend: Spend) -> RoutedTrips:
    days = ledger.list_charged_partitions()[spend.id]
    rows = {day: load_fingerprints(ledger, spend.id, day).training_rows for day in days}
    rows = {day: day_rows for day, day_rows in rows.items() if len(day_rows)}
    metadata, files = FleetMetadata.load(matched), _get_verified_files(matched, rows)
    merger = PartitionMerger(
        [load_arrays(PartitionHeader, file) for file in files], metadata.vehicle_ids
    )
    selected = [
        merged[day_rows] for merged, day_rows in zip(merger.rows, rows.values(), strict=True)
    ]
    return MatchedFleet.from_partitions(metadata, files).routed.take(
        np.sort(np.concatenate(selected))
    )


def _load_by_interval(matched: Artifact, _: Ledger, spend: Spend) -> RoutedTrips:
    files = _get_verified_files(matched, get_spend_days(spend))
    fleet = MatchedFleet.from_partitions(FleetMetadata.load(matched), files)
    start_s = fleet.routed.trips.start_s
    is_charged = (spend.start.timestamp() <= start_s) & (start_s < spend.end.timestamp())
    return fleet.routed.take(is_charged & ~fleet.held_out)


def _load_outcomes(
    matched: Artifact, projected: Artifact, rows: Mapping[int, Ints], spend: Spend
) -> Iterator[RideOutcomes]:
    """Yield the outcomes of the training and then the held-out rides in `rows`, given by day."""
    metadata, trip_files = FleetMetadata.load(matched), get_partition_files(projected)
    headers = [load_arrays(PartitionHeader, trip_files[day]) for day in sorted(rows)]
    merger = PartitionMerger(headers, metadata.vehicle_ids)
    outcome, day = np.full((2, len(merger.vehicle)), -1)
    files = _get_verified_files(matched, rows)
    for trip_day, file, merged in zip(sorted(rows), files, merger.rows, strict=True):
        if sources := load_arrays(MatchedHeader, file).sources:
            first_trips = rows[trip_day][sources.is_first[rows[trip_day]]]
            outcome[merged[first_trips]], day[merged] = sources.outcome[first_trips], trip_day
    is_held_out = np.array(metadata.held_out)[merger.vehicle]
    for mask in ((outcome >= 0) & ~is_held_out, (outcome >= 0) & is_held_out):
        units = PrivacyUnits.from_trips(
            spend.basis.unit,
            merger.vehicle[mask],
            day[mask],
            max_trips=spend.trips_per_unit,
            day_count=1,
        )
        yield RideOutcomes(outcome[mask], units)


def _get_verified_files(trips: Artifact, days: Container[int]) -> list[Path]:
    """Return the partitions of `days`, verified so that they hold exactly the charged rides."""
    trips = select_partitions(trips, days)
    if modified_files := trips.find_modified_files():
        raise StorageError(
            f"{modified_files[0]} is missing or damaged, and a spend has yet to read it. Restore "
            "it, or leave that spend out with `ghostfleet exclude`."
        )
    return trips.partition_files


def _downsample_trips(routed: RoutedTrips, interval_s: float) -> RoutedTrips:
    """Thin the trips that report much more often than `interval_s`, keeping both their ends."""
    trips = routed.trips
    step_counts = trips.sizes - 1
    is_dense = trips.duration_s < _MIN_RELATIVE_INTERVAL * interval_s * step_counts
    if not is_dense.any():
        return routed
    kept_counts = np.where(is_dense, np.rint(trips.duration_s / interval_s).clip(2), step_counts)
    offsets = ragged.sizes_to_offsets(kept_counts.astype(np.int64) + 1)
    trip = ragged.get_row_ids(offsets)
    steps = np.rint(ragged.get_indices_in_row(offsets) * (step_counts / kept_counts)[trip])
    fixes = trips.offsets[trip] + steps.astype(np.int64)
    thinned = replace(trips, offsets=offsets, time_s=trips.time_s[fixes], xy=trips.xy[fixes])
    return replace(routed, trips=thinned, along_m=routed.along_m[fixes])
