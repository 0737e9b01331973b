"""Factories for a small GPS feed on the grid network, and helpers that ingest it from files."""

import tempfile
from collections import namedtuple
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import duckdb
import numpy as np

from ghostfleet_assets.core.projection import to_lonlat
from ghostfleet_assets.ingest.assembly import assemble_fleet
from ghostfleet_assets.ingest.raw_gps import InputFiles, build_raw_gps_dataset
from ghostfleet_resources.settings.root import parse_settings
from ghostfleet_resources.storage.artifact_store import ArtifactStore
from tests.factories.geometry import CORNER_XY, make_grid_network

TIMEZONE = "America/Los_Angeles"
START_S = int(datetime(2024, 3, 14, 19, 50, tzinfo=UTC).timestamp())
NETWORK = make_grid_network()
HEADER = "vehicle_id,timestamp,lon,lat,occupied"
CONNECTION = duckdb.connect()

Row = namedtuple("Row", "vehicle time_s lon lat occupied")


def _get_route_origin(route_index):
    """Return the start of one of 630 routes, any two of which have no fixes within 21 m.

    The first 90 routes lie on streets, and the others within 65 m of one.
    """
    offset_index, street_index = divmod(route_index, 10)
    north_index, east_index = divmod(offset_index, 9)
    north_m = 150 * (street_index + 1) + 150 / 7 * (0, 1, -1, 2, -2, 3, -3)[north_index]
    return CORNER_XY + np.array([200 / 9 * east_index, north_m])


def make_rows(vehicles=("a", "b"), start_s=START_S, first_route_index=0):
    """Return two rides of six fixes a minute apart, and four vacant fixes, for each vehicle.

    Each vehicle has its own route. Pass `first_route_index` to avoid the routes of another call.
    """
    east_m = [0, 0, 200, 400, 600, 800, 1000, 1000, 1000, 1000, 800, 600, 400, 200, 0, 0]
    occupied = [0, 1, 1, 1, 1, 1, 1, 0, 0, 1, 1, 1, 1, 1, 1, 0]
    rows = []
    for route_index, vehicle in enumerate(vehicles, first_route_index):
        xy = _get_route_origin(route_index) + np.array([(east, 0) for east in east_m])
        for index, (lon, lat) in enumerate(to_lonlat(xy, NETWORK.crs).round(6).tolist()):
            rows.append(Row(vehicle, start_s + 60 * index, lon, lat, occupied[index]))
    return rows


def format_local_time(time_s, time_format="%Y-%m-%d %H:%M:%S"):
    """Format a Unix time in the feed's time zone."""
    return datetime.fromtimestamp(time_s, ZoneInfo(TIMEZONE)).strftime(time_format)


def format_csv(rows, header=HEADER, format_time=format_local_time):
    lines = (
        f"{row.vehicle},{format_time(row.time_s)},{row.lon},{row.lat},{row.occupied}"
        for row in rows
    )
    return "\n".join([header, *lines]) + "\n"


def make_settings(path, tables=None, **gps):
    """Return settings for the feed at `path`, with extra `tables` and `[gps]` keys."""
    gps = {"path": str(path), "timezone": TIMEZONE, **gps}
    return parse_settings({"gps": gps, "roads": {"source": "map.graphml"}, **(tables or {})})


def ingest_path(path, tables=None, **gps):
    """Read and segment the files at `path`, and assert that every row is kept or counted."""
    settings = make_settings(path, tables, **gps)
    with tempfile.TemporaryDirectory() as directory:
        dataset = build_raw_gps_dataset(
            CONNECTION, InputFiles.from_path(Path(path), settings.gps), Path(directory)
        )
        store = ArtifactStore("projected_trips", Path(directory))
        ingested = assemble_fleet(CONNECTION, dataset, NETWORK, settings, b"key", store, {})
        assert ingested.row_count == len(ingested.fleet.trips.time_s) + ingested.dropped.total()
    return ingested


def ingest_text(content, name="gps.csv", **gps):
    """Ingest one file with `content`, which is text or bytes."""
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory) / name
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return ingest_path(file, **gps)


def assert_trips_match_rows(ingested, rows):
    """Assert that the trips are the occupied `rows`, which are independent of the reader."""
    expected_rows = sorted(row for row in rows if row.occupied)
    trips = ingested.fleet.trips
    assert trips.sizes.tolist() == [6] * (len(expected_rows) // 6)
    vehicle_ids = [ingested.metadata.vehicle_ids[index] for index in trips.vehicle]
    assert vehicle_ids == [row.vehicle for row in expected_rows[::6]]
    assert trips.time_s.tolist() == [row.time_s for row in expected_rows]
    expected_lonlat = [(row.lon, row.lat) for row in expected_rows]
    np.testing.assert_allclose(to_lonlat(trips.xy, NETWORK.crs), expected_lonlat, rtol=0, atol=1e-7)
