"""Measures how often the exports' 90% intervals contain the real value, by size class.

`python -m benchmarks.intervals WORKSPACE [RELEASE]` exports the latest release, and compares it
with all matched rides of its dates, those of held-out vehicles included. The output is private.
"""

import sys
import tempfile
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import shapely

from ghostfleet import api
from ghostfleet_assets.accuracy.fleet_traffic import (
    PERIOD_COUNT,
    PERIOD_HOURS,
    get_periods,
    sum_road_traffic,
)
from ghostfleet_assets.analysis.zones import EXTERNAL_ZONE
from ghostfleet_assets.core.calendar import to_day
from ghostfleet_assets.core.matched_fleet import MatchedFleet
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.release.manifest import read_manifest
from ghostfleet_resources.workspace import Workspace

ZONE_SIZES_M = (700, 1500, 3000)
SIZE_CLASSES = {
    0: "0",
    1: "1-9",
    10: "10-29",
    30: "30-99",
    100: "100-299",
    300: "300-999",
    1000: "1,000+",
}
MIN_CLASS_SIZE = 30
PERIODS = [
    f"p{index}={index * PERIOD_HOURS}-{(index + 1) * PERIOD_HOURS}" for index in range(PERIOD_COUNT)
]


def summarize_coverage(label, rows, column, size_column):
    """Yield the percentage of covered `rows` in each size class, overall and by period."""
    rows = rows.dropna(subset=[column, "real"])
    is_covered = rows["real"].between(rows[f"{column}_low"], rows[f"{column}_high"])
    classes = pd.cut(
        rows[size_column], [*SIZE_CLASSES, np.inf], right=False, labels=SIZE_CLASSES.values()
    )
    is_total = rows["period"] == "all"
    for suffix, mask in (("", is_total), (f", by {PERIOD_HOURS} hours", ~is_total)):
        groups = is_covered[mask].groupby(classes[mask], observed=False)
        yield (100 * groups.mean()).where(groups.size() >= MIN_CLASS_SIZE).rename(label + suffix)


def compare_flows(release, real, network, timezone, size_m, directory):
    """Return the exported flows between squares of `size_m`, with the column `real`."""
    ends_xy = np.vstack([real.trips.origin_xy, real.trips.destination_xy])
    corner_xy = network.point_xy.min(axis=0) - size_m / 3
    shape = ((network.point_xy.max(axis=0) - corner_xy) // size_m + 2).astype(int)
    x, y = (corner_xy + size_m * np.indices(shape).reshape(2, -1).T).T
    squares = geopandas.GeoSeries(shapely.box(x, y, x + size_m, y + size_m), crs=network.crs)
    zones_file, output_file = directory / f"{size_m}.gpkg", directory / f"{size_m}.parquet"
    squares.rename_axis("zone").to_file(zones_file)
    api.export_od(
        release, output_file, zones_file=zones_file, zone_column="zone", periods=["all", *PERIODS]
    )
    zones = np.ravel_multi_index(
        ((ends_xy - corner_xy) // size_m).astype(int).T, shape, mode="clip"
    )
    origins, destinations = np.where(
        real.external_ends.T, EXTERNAL_ZONE, zones.astype(str).reshape(2, -1)
    )
    rides = pd.DataFrame({"origin": origins, "destination": destinations})
    periods = np.char.add("p", get_periods(real.trips.start_s, timezone).astype(str))
    counts = pd.concat([rides.assign(period="all"), rides.assign(period=periods)]).value_counts()
    return pd.read_parquet(output_file).join(counts.rename("real"), on=counts.index.names).fillna(0)


def iter_coverages(workspace, release, directory):
    feed = read_manifest(release).feed
    matched = workspace.matched_trips.get_current()
    network = RoadNetwork.load(workspace.road_network[matched.record.inputs["road_network"]])
    real = MatchedFleet.load(
        matched, range(to_day(feed.first_day), to_day(feed.last_day) + 1)
    ).routed
    for size_m in ZONE_SIZES_M:
        flows = compare_flows(release, real, network, feed.timezone, size_m, directory)
        yield from summarize_coverage(f"Flows, {size_m:,} m zones", flows, "trips", "trips")
    api.export_segments(release, directory / "segments.parquet", periods=["all", *PERIODS])
    segments = pd.read_parquet(directory / "segments.parquet").drop(columns="geometry")
    traffic = sum_road_traffic(real, network, feed.timezone)
    parts = [traffic.sum_bins(), *(traffic.sum_bins([index]) for index in range(PERIOD_COUNT))]
    segments["real"] = np.concatenate([part.volumes for part in parts])
    yield from summarize_coverage("Road volumes", segments, "volume", "volume")
    segments["real"] = np.concatenate(
        [part.compute_speeds_kmh(network.edge_length_m) for part in parts]
    )
    yield from summarize_coverage("Road speeds", segments, "speed_kmh", "volume")


def main(workspace_directory, release=None):
    workspace = Workspace(Path(workspace_directory))
    release = Path(release or api.releases(workspace_directory)[-1])
    with tempfile.TemporaryDirectory() as directory:
        table = pd.DataFrame(iter_coverages(workspace, release, Path(directory)))
    print("Percent of intervals that contain the real value, by the release's count:")
    print(table.rename_axis(columns=None).to_string(float_format="{:.0f}".format, na_rep=""))


if __name__ == "__main__":
    main(*sys.argv[1:])
