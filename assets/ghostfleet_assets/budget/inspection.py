"""Reads the input as a run would, without changing any asset. Its results are exact."""

import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.fleet import Fleet
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.projection import to_lonlat
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.gates.minimum_data import list_unmet_requirements
from ghostfleet_assets.ingest.assembly import assemble_fleet
from ghostfleet_assets.ingest.raw_gps import InputFiles, RawGpsDataset, build_raw_gps_dataset
from ghostfleet_assets.ingest.segmentation.bounding_box import BoundingBox
from ghostfleet_assets.roads.model_network import select_network
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.storage.artifact_store import ArtifactStore
from ghostfleet_resources.storage.duckdb_config import build_duckdb_config
from ghostfleet_resources.workspace import Workspace


def inspect_inputs(workspace: Workspace) -> dict[str, Any]:
    """Return the fields of `ghostfleet inspect --json`. Nothing is spent."""
    settings = workspace.load_settings()
    workspace.restrict_permissions()
    files, ledger = (
        InputFiles.from_path(workspace.resolve_path(settings.gps.path), settings.gps),
        Ledger(workspace),
    )
    roads = select_network(workspace, settings.roads, ledger)
    network = RoadNetwork.load(roads)
    with (
        tempfile.TemporaryDirectory(dir=workspace.private) as temp_directory,
        duckdb.connect(config={**build_duckdb_config(workspace)}) as db,
    ):
        reusable = RawGpsDataset.find_reusable(workspace.raw_gps, files)
        fixes = build_raw_gps_dataset(db, files, Path(temp_directory), previous=reusable)
        store = ArtifactStore("projected_trips", Path(temp_directory))
        ingested = assemble_fleet(db, fixes, network, settings, ledger.split_key, store, {})
        return {
            **fixes.metrics,
            **ingested.metrics,
            **_measure_extent(ingested.fleet.trips, network.crs),
            "beyond_map": _measure_beyond_map(ingested.fleet, BoundingBox.from_network(network)),
            "roads": roads.record.details,
            "unmet_requirements": _list_unmet_requirements(ingested.fleet),
            "warnings": [*files.listing.list_warnings(fixes.file_count), *ingested.warnings],
            "held_back": ingested.metadata.list_held_back_notices(),
        }


def _list_unmet_requirements(fleet: Fleet) -> list[str]:
    vehicle, is_held_out = fleet.trips.vehicle, fleet.held_out
    unmet = list_unmet_requirements(
        len(np.unique(vehicle[~is_held_out])),
        len(np.unique(vehicle[is_held_out])),
        int(is_held_out.sum()),
    )
    has_complete_day = fleet.feed.last_day >= fleet.feed.first_day
    return unmet if has_complete_day else ["at least 1 complete day, and has 0", *unmet]


def _measure_beyond_map(fleet: Fleet, box: BoundingBox) -> dict[str, float]:
    """Count the rides that are partly and wholly outside `box`, and the kilometers there."""
    trips, is_outside = fleet.trips, ~box.contains(fleet.trips.xy)
    outside_rides, inside_rides = (
        fleet.ride[ragged.has_any_in_row(trips.offsets, mask)] for mask in (is_outside, ~is_outside)
    )
    return {
        "external_rides": len(np.intersect1d(outside_rides, inside_rides)),
        "off_map_rides": len(np.setdiff1d(outside_rides, inside_rides)),
        "km": round(float(trips.step_m[is_outside].sum()) / 1000, 1),
    }


def _measure_extent(trips: Trips, crs: str) -> dict[str, Any]:
    if not len(trips):
        return {"start": None, "end": None, "box": None}
    (west, south), (east, north) = trips.xy.min(axis=0), trips.xy.max(axis=0)
    corners = np.array([[west, south], [west, north], [east, south], [east, north]])
    hundredths = to_lonlat(corners, crs) * 100
    # Rounded outwards to about a kilometer, so that it shows no real coordinate.
    box = np.concatenate([np.floor(hundredths.min(axis=0)), np.ceil(hundredths.max(axis=0))]) / 100
    return {
        "start": datetime.fromtimestamp(int(trips.time_s.min()), UTC).isoformat(),
        "end": datetime.fromtimestamp(int(trips.time_s.max()), UTC).isoformat(),
        "box": box.tolist(),
    }
