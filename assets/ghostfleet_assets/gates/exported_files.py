"""Reads a candidate's files back, and refuses any value that the gates would not otherwise test.

The fixes must be the sample's rows, and the jitter tests cover their positions. Every other file
must equal, value by value, what follows from those fixes, the sample and the map.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.core.synthetic_fleet import SyntheticFleet
from ghostfleet_assets.export.candidate import CandidateSource
from ghostfleet_assets.export.parquet import find_difference
from ghostfleet_assets.export.reading import FixTable, read_fixes
from ghostfleet_assets.export.trajectories import has_only_fixes
from ghostfleet_assets.export.trip_groups import TripGroup, list_trip_groups
from ghostfleet_assets.gates.membership.turns import detect_off_map_routes
from ghostfleet_resources.errors import RefusedError

TIME_TOLERANCE_S = 1e-3


def read_candidate(directory: Path, source: CandidateSource) -> SyntheticFleet:
    """Return the fleet as the Parquet files in `directory` publish it, with jitter.

    Raises:
        RefusedError: If a file differs from `source`, or a route has a turn that the map forbids.
    """
    groups, network = list_trip_groups(source.fleet), source.network
    fix_tables = [read_group_fixes(directory / group.fixes_file, group) for group in groups]
    for name, expected_chunks in source.iter_derived_files(*fix_tables[0].lonlat.T):
        if difference := find_difference(directory / name, expected_chunks):
            raise RefusedError(
                f"The {difference} of {directory / name} does not match the exported fixes, the "
                "sample and the map. Materialize release_candidate again."
            )
    exported: list[RoutedTrips] = []
    for group, fixes in zip(groups, fix_tables, strict=True):
        if detect_off_map_routes(group.routed.routes, network).any():
            raise RefusedError(
                f"{directory / group.routes_file} contains a turn that is not in the road network."
            )
        trips = replace(fixes.project(network.crs), vehicle=group.routed.trips.vehicle)
        exported.append(replace(group.routed, trips=trips))
    return SyntheticFleet(exported[0], source.fleet.chains, *exported[1:])


def read_group_fixes(file: Path, group: TripGroup) -> FixTable:
    """Read the fixes of `group` from `file`, in any format.

    Raises:
        RefusedError: If anything in `file` but the positions differs from `group`.
    """
    fixes, trips = read_fixes(file), group.routed.trips
    if not (
        np.array_equal(fixes.offsets, trips.offsets)
        and np.array_equal(fixes.ids["vehicle_id"], trips.vehicle)
        and np.array_equal(fixes.ids["trip_id"], group.first_trip_id + np.arange(len(trips)))
        and np.abs(fixes.time_s - trips.time_s).max() < TIME_TOLERANCE_S
        and has_only_fixes(file, len(trips.xy))
    ):
        raise RefusedError(f"{file} does not match the sample from which it was exported.")
    return fixes
