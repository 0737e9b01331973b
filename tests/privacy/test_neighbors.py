"""Releases of two inputs that differ by one ride are equal, except in their random fields."""

import json
import re
from datetime import datetime

import pyarrow.parquet as pq
import pytest

from ghostfleet_assets.core.fleet import FleetMetadata
from ghostfleet_assets.demo.workspace import GPS_DIRECTORY
from ghostfleet_assets.privacy.training_set import load_training_set
from ghostfleet_resources.ledger.ledger import Ledger
from tests.factories.workspaces import copy_workspace, run_pipeline


def load_training_trips(workspace):
    ledger = Ledger(workspace)
    (spend,) = ledger.list_spends()
    return load_training_set(workspace, ledger, spend).routed.trips


def remove_trip_rows(workspace, trip):
    vehicle_id = FleetMetadata.load(workspace.matched_trips.get_current()).vehicle_ids[
        trip.vehicle[0]
    ]

    def is_in_trip(line):
        row_vehicle_id, timestamp, *_ = line.split(",")
        return row_vehicle_id == vehicle_id and (
            trip.start_s[0] <= datetime.fromisoformat(timestamp).timestamp() <= trip.end_s[0]
        )

    for file in workspace.resolve_path(GPS_DIRECTORY).iterdir():
        lines = file.read_text().splitlines(keepends=True)
        file.write_text("".join(line for line in lines if not is_in_trip(line)))


@pytest.fixture(scope="module")
def neighboring_releases(matched_workspace, published_workspace, tmp_path_factory):
    training_trips = load_training_trips(published_workspace)
    neighbor = copy_workspace(matched_workspace, tmp_path_factory.mktemp("neighbor"))
    remove_trip_rows(neighbor, training_trips.take([0]))
    release = run_pipeline(neighbor).release
    assert len(load_training_trips(neighbor)) == len(training_trips) - 1
    return [*published_workspace.releases.glob("[!.]*"), release]


def read_manifest(release):
    return json.loads((release / "manifest.json").read_text())


def list_file_names(release):
    return sorted(file.name for file in release.iterdir())


def read_manifest_fields(release):
    """Omit the id, the time and the key, and the random sizes, hashes, accuracy and coverage."""
    manifest = read_manifest(release)
    del manifest["release"], manifest["created"], manifest["public_key_sha256"]
    return manifest | {
        name: list(manifest[name]) for name in ("files", "contents", "accuracy", "coverage")
    }


def read_parquet_footers(release):
    """Omit the bounding box of the synthetic fixes."""
    footers = {}
    for file in release.glob("*.parquet"):
        footer = pq.read_metadata(file)
        metadata = {
            key: re.sub(rb'"bbox": \[.*?\]', b"", value)
            for key, value in footer.metadata.items()
            if key != b"ARROW:schema"  # An encoded copy of the schema and the other metadata.
        }
        footers[file.name] = footer.schema.to_arrow_schema(), metadata, footer.created_by
    return footers


def read_datasheet_text(release):
    """Omit the images, and the random fields that it quotes from the manifest."""
    manifest = read_manifest(release)
    html = (release / "datasheet.html").read_text(encoding="utf-8")
    sizes = (f">{size:,}<" for size in manifest["contents"].values())
    for quoted in (
        manifest["release"],
        manifest["created"][:10],
        manifest["public_key_sha256"],
        *sizes,
    ):
        html = html.replace(quoted, "")
    return re.sub(r'(?s)"data:image/[^"]*"|<(tbody|section) data-estimate>.*?</\1>', "", html)


@pytest.mark.parametrize(
    "read_fields",
    [list_file_names, read_manifest_fields, read_parquet_footers, read_datasheet_text],
)
def test_release_fields_are_equal_when_inputs_differ_by_one_ride(neighboring_releases, read_fields):
    with_ride, without_ride = map(read_fields, neighboring_releases)
    assert with_ride
    assert with_ride == without_ride
