"""Finds the releases that used one real vehicle."""

import re
import unicodedata
from typing import Literal

from pydantic import BaseModel

from ghostfleet_assets.audit.release_audit import select_release_ids
from ghostfleet_assets.ingest.readers.files import DATA_SUFFIX_PATTERN
from ghostfleet_assets.release.lineage import read_lineage
from ghostfleet_assets.release.listing import list_withdrawn_ids
from ghostfleet_assets.release.vehicle_usage import VehicleUsage
from ghostfleet_assets.release.withdrawal import get_withdrawal_file
from ghostfleet_resources.workspace import Workspace

VehicleRole = Literal["training", "holdout", "gates", "none", "unknown"]
"""With "gates", the vehicle is not held out, but no spend of the model included a trip of it."""


class VehicleUse(BaseModel):
    """How one release used a vehicle. Field names are the keys of the command's JSON."""

    release: str
    withdrawn: bool
    use: VehicleRole
    trips: int


def find_releases_using_vehicle(
    workspace: Workspace, vehicle: str, only_release_id: str | None = None
) -> list[VehicleUse]:
    """Return how each release used a vehicle, oldest first.

    Args:
        workspace: The workspace whose releases to search.
        vehicle: The vehicle's id in the input, or the name of its file.
        only_release_id: The one release to search. By default, all are searched.

    Raises:
        RefusedError: If a lineage is damaged. Skipping it would give a false negative.
    """
    workspace.load_settings()  # Rejects a directory that is not a workspace.
    withdrawn_ids, uses = list_withdrawn_ids(workspace), []
    for release_id in select_release_ids(workspace, only_release_id):
        usage = read_lineage(workspace, release_id).vehicles
        role, trip_count = get_vehicle_role(usage, _normalize_vehicle_id(vehicle, usage))
        is_withdrawn = (
            # An expired release is no longer in `withdrawn/`.
            release_id in withdrawn_ids or get_withdrawal_file(workspace, release_id).exists()
        )
        uses.append(
            VehicleUse(release=release_id, withdrawn=is_withdrawn, use=role, trips=trip_count)
        )
    return uses


def get_vehicle_role(usage: VehicleUsage, vehicle_id: str) -> tuple[VehicleRole, int]:
    """Return the vehicle's role in one release, and the number of its trips in that role."""
    if vehicle_id in usage.training:
        return "training", usage.training[vehicle_id]
    if not usage.complete:
        return "unknown", 0
    if vehicle_id in usage.held_out:
        return "holdout", usage.held_out[vehicle_id]
    if vehicle_id in usage.read_by_gates:
        return "gates", usage.read_by_gates[vehicle_id]
    return "none", 0


def _normalize_vehicle_id(query: str, usage: VehicleUsage) -> str:
    """Convert an id, or the name of a per-vehicle file, to the id as it is stored."""
    vehicle_id = unicodedata.normalize("NFC", query.strip())
    if vehicle_id in usage.training or vehicle_id in usage.read_by_gates:
        return vehicle_id
    return re.sub(DATA_SUFFIX_PATTERN, "", query.strip()).removeprefix("new_")
