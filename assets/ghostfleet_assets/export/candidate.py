"""Writes a release candidate: the exact data files that a release would publish."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.core.artifact_details import SampleDetails
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.synthetic_fleet import SyntheticFleet
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.export.constants import ROADS_FILE, TRIPS_FILE, list_fix_files
from ghostfleet_assets.export.jitter import apply_jitter
from ghostfleet_assets.export.parquet import write_parquet
from ghostfleet_assets.export.roads import build_road_table
from ghostfleet_assets.export.routes import iter_route_tables
from ghostfleet_assets.export.trajectories import build_trajectory_table, write_trajectories
from ghostfleet_assets.export.trip_groups import list_trip_groups
from ghostfleet_assets.export.trips import build_trip_table
from ghostfleet_resources.errors import RefusedError
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.storage.artifact_store import Artifact


@dataclass(frozen=True)
class CandidateSource:
    """Everything that determines a candidate's files, except for the jitter offsets."""

    fleet: SyntheticFleet
    network: RoadNetwork
    timezone: str

    @classmethod
    def load(cls, sample: Artifact, network: Artifact) -> Self:
        """Read a `synthetic_sample` and its `road_network`."""
        timezone = SampleDetails.from_artifact(sample).feed["timezone"]
        return cls(SyntheticFleet.load(sample), RoadNetwork.load(network), timezone)

    def iter_derived_files(
        self, lon: Floats, lat: Floats
    ) -> Iterator[tuple[str, Iterator[pa.Table]]]:
        """Yield the name and the chunks of each file other than the fixes.

        `lon` and `lat`, of shape `(fix_count,)`, are the rides' fixes after jitter.
        """
        yield TRIPS_FILE, iter([build_trip_table(self.fleet, lon, lat, self.timezone)])
        yield ROADS_FILE, iter([build_road_table(self.network)])
        for group in list_trip_groups(self.fleet):
            chunks = iter_route_tables(group.routed, self.network, group.first_trip_id)
            yield group.routes_file, chunks


def write_candidate(
    source: CandidateSource, settings: Settings, output_directory: Path, rng: np.random.Generator
) -> None:
    """Jitter the fleet of `source`, and write every data file.

    Raises:
        RefusedError: If the fleet has no rides.
    """
    if not len(source.fleet.rides):
        raise RefusedError("The synthetic sample has no trips, so there is nothing to export.")
    groups = list_trip_groups(source.fleet)
    # One call, so that an empty leg gets the offset of its vehicle's rides.
    all_trips = Trips.concatenate([group.routed.trips for group in groups])
    jittered_xy = apply_jitter(all_trips, settings.jitter, rng).xy
    del all_trips
    group_xy = np.split(jittered_xy, [len(source.fleet.rides.trips.xy)])
    for group, xy in zip(groups, group_xy, strict=False):
        table = build_trajectory_table(
            replace(group.routed.trips, xy=xy), source.network.crs, group.first_trip_id
        )
        for name in list_fix_files(group.fixes_file, settings.release.formats):
            write_trajectories(table, output_directory / name)
        if group is groups[0]:
            lon, lat = table["lon"].to_numpy(), table["lat"].to_numpy()
    for name, chunks in source.iter_derived_files(lon, lat):
        write_parquet(chunks, output_directory / name)
