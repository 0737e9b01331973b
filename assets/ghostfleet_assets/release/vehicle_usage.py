"""Records which real vehicles a model trained on and which the gates read.

The records outlive the vehicles' trips, so that an audit can answer after pruning.
"""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from pydantic import BaseModel

from ghostfleet_assets.core.fleet import FleetMetadata, count_trips_by_vehicle
from ghostfleet_assets.core.partitions import select_partitions
from ghostfleet_assets.gates.real_data import RealData
from ghostfleet_assets.release.checksums import read_with_checksum, write_with_checksum
from ghostfleet_resources.errors import GhostfleetError, RefusedError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import Spend
from ghostfleet_resources.workspace import Workspace

FORMAT_VERSION = 1


class SpendVehicles(BaseModel):
    """The training vehicles of one spend. Field names are stored keys."""

    format_version: int = FORMAT_VERSION
    training_trips: dict[str, int]
    """Vehicle id -> trip count."""


class VehicleUsage(BaseModel):
    """The vehicles behind one release, as vehicle id -> trip count. Field names are stored keys."""

    training: dict[str, int]
    held_out: dict[str, int]
    read_by_gates: dict[str, int]
    complete: bool
    """False if a spend's trips were lost before its vehicles had been recorded."""


def record_spend_vehicles(
    workspace: Workspace, ledger: Ledger, spend: Spend
) -> SpendVehicles | None:
    """Return the spend's vehicles, counting and storing them if there is no intact record yet.

    Returns:
        None if there is no record, and the spend's trips are missing or damaged.
    """
    file = workspace.spend_vehicles / f"{spend.id}.json"
    with suppress(RefusedError):
        return read_with_checksum(file, SpendVehicles, FORMAT_VERSION)
    if (trip_counts := _count_training_trips(workspace, ledger, spend)) is None:
        return None
    write_with_checksum(file, vehicles := SpendVehicles(training_trips=trip_counts))
    return vehicles


def collect_vehicle_usage(
    workspace: Workspace, ledger: Ledger, spends: Iterable[Spend], real_data: RealData
) -> VehicleUsage:
    """Count each vehicle's trips in a model's `spends`, and in the gates' `real_data`.

    This opens ledger transactions, so the caller must not hold the ledger's lock.
    """
    records = [record_spend_vehicles(workspace, ledger, spend) for spend in spends]
    training_counts = Counter[str]()
    for record in filter(None, records):
        training_counts.update(record.training_trips)
    gate_counts, held_out_counts = Counter[str](), Counter[str]()
    for source in real_data.sources:
        counts = count_trips_by_vehicle(source.projected.partition_files)
        for vehicle_id in source.skipped_vehicle_ids:
            del counts[vehicle_id]
        gate_counts += counts
        held_out_counts += FleetMetadata.load(source.projected).select_held_out(counts)
    return VehicleUsage(
        training=training_counts,
        held_out=held_out_counts,
        read_by_gates=gate_counts,
        complete=all(records),
    )


def _count_training_trips(
    workspace: Workspace, ledger: Ledger, spend: Spend
) -> dict[str, int] | None:
    from ghostfleet_assets.privacy.training_set import load_training_set  # Imports torch.

    with suppress(GhostfleetError):
        matched_trips = workspace.matched_trips[spend.matched_trips]
        # `load_training_set` verifies the partitions, but not the list of vehicle ids.
        if not select_partitions(matched_trips, ()).find_modified_files():
            vehicle_ids = FleetMetadata.load(matched_trips).vehicle_ids
            trips = load_training_set(workspace, ledger, spend).routed.trips
            return Counter(vehicle_ids[index] for index in trips.vehicle.tolist())
    return None
