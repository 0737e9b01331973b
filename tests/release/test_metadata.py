"""Each asset's Dagster metadata matches its files, and reveals no real value."""

import re

import dagster as dg
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ghostfleet import api
from ghostfleet.definitions import build_definitions
from ghostfleet.instance import open_instance
from ghostfleet_assets.core.fleet import FleetMetadata

FILE_PATTERNS = {
    "road_network": "network.npz",
    "raw_gps": "*.parquet",
    "projected_trips": "../days/*.npz",
    "matched_trips": "../days/*.npz",
    "synthetic_sample": "routed.npz",
    "release_candidate": "trajectories.parquet",
    "published_release": "trajectories.parquet",
}
NESTED_TABLES = {"edge_tags", "vacant", "sources"}
ARRAY_TYPES = {"U": "text", "b": "boolean", "i": "integer", "u": "integer", "f": "number"}
ARROW_TYPE_PREDICATES = {
    "text": pa.types.is_string,
    "integer": pa.types.is_integer,
    "number": pa.types.is_floating,
    "time": pa.types.is_timestamp,
    "point": pa.types.is_large_binary,
}


@pytest.fixture(scope="module")
def asset_specs(published_workspace):
    specs = build_definitions(published_workspace).resolve_all_asset_specs()
    return {spec.key.to_user_string(): spec for spec in specs}


@pytest.fixture(scope="module")
def materializations(published_workspace, asset_specs):
    keys = [spec.key for spec in asset_specs.values()]
    with open_instance(published_workspace) as instance:
        events = instance.get_latest_materialization_events(keys)
    return {key.to_user_string(): event.asset_materialization for key, event in events.items()}


def get_declared_columns(spec):
    return {column.name: column.type for column in spec.metadata["dagster/column_schema"].columns}


def read_stored_columns(file):
    if file.suffix == ".parquet":
        return {
            field.name: next(
                name for name, has_type in ARROW_TYPE_PREDICATES.items() if has_type(field.type)
            )
            for field in pq.read_schema(file)
        }
    with np.load(file) as arrays:
        names = (name for name in arrays if not name.startswith(("FORMAT_VERSION", "fates.")))
        columns = {name: ARRAY_TYPES[arrays[name].dtype.kind] for name in names}
    tables = {name: table for name in columns if (table := name.split(".")[0]) in NESTED_TABLES}
    return {
        tables.get(name, name): "table" if name in tables else columns[name] for name in columns
    }


@pytest.mark.parametrize("asset", FILE_PATTERNS)
def test_column_schema_matches_stored_files(
    published_workspace, asset_specs, materializations, asset
):
    if asset == "published_release":
        directory = api.releases(published_workspace.root)[-1]
    else:
        directory = getattr(published_workspace, asset).get_current().directory
    file = min(directory.glob(FILE_PATTERNS[asset]))
    expected = get_declared_columns(asset_specs[asset])
    expected.pop("banned_turns", None)  # The demo's map has no turn restrictions.
    assert read_stored_columns(file) == expected
    assert materializations[asset].metadata["dagster/row_count"].value > 0


@pytest.mark.parametrize(
    "asset", ["projected_trips", "matched_trips", "release_candidate", "published_release"]
)
def test_column_lineage_refers_to_existing_columns(asset_specs, asset):
    lineage = asset_specs[asset].metadata["dagster/column_lineage"].deps_by_column
    assert lineage.keys() == get_declared_columns(asset_specs[asset]).keys()
    for source in (source for sources in lineage.values() for source in sources):
        source_spec = asset_specs[source.asset_key.to_user_string()]
        assert source.column_name in get_declared_columns(source_spec)


def test_assets_have_group_and_explicit_data_version(asset_specs, materializations):
    assert "default" not in {spec.group_name for spec in asset_specs.values()}
    for materialization in materializations.values():
        assert materialization.tags["dagster/data_version_is_user_provided"] == "true"


def test_match_rate_and_epsilon_are_plottable_floats(materializations):
    match_rate = materializations["matched_trips"].metadata["match_rate"]
    assert isinstance(match_rate, dg.FloatMetadataValue)
    for asset in ("route_prior", "checkpoint", "published_release"):
        assert isinstance(materializations[asset].metadata["epsilon"], dg.FloatMetadataValue)


def test_metadata_contains_no_real_vehicle_id(published_workspace, materializations):
    vehicle_ids = FleetMetadata.load(published_workspace.projected_trips.get_current()).vehicle_ids
    assert not re.search(rf"\b({'|'.join(vehicle_ids)})\b", str(materializations))
