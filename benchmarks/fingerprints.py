"""The collision rate, recall, time and size of ride fingerprints.

    python -m benchmarks.fingerprints WORKSPACE

WORKSPACE must have run up to `projected_trips`. Its rides are assumed to be distinct, so every
match between two of them counts as a collision. The ledger is neither read nor charged.
"""

import secrets
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from ghostfleet_assets.core.arrays import load_arrays
from ghostfleet_assets.core.fleet import TripPartition
from ghostfleet_assets.core.groups import label_components
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.partitions import get_partition_files
from ghostfleet_assets.core.position_hashes import CopyIndex
from ghostfleet_assets.core.projection import to_lonlat, to_xy
from ghostfleet_assets.privacy.fingerprints import FingerprintedDay
from ghostfleet_assets.privacy.ride_matching import InputRides
from ghostfleet_resources.workspace import Workspace

_DECIMAL_COUNT = 4


def count_recognized_rides(partition, original, crs, key):
    """Count the rides of `partition` that match their `original` fingerprints after rounding."""
    rounded_xy = to_xy(to_lonlat(partition.xy, crs).round(_DECIMAL_COUNT), crs)
    rounded = FingerprintedDay.from_partition(replace(partition, xy=rounded_xy), crs, key)
    rides, stored_rides = CopyIndex([rounded.windows]).find_copies(original.windows.stored)
    return np.count_nonzero(rides == stored_rides)


def measure_stored_bytes(fingerprints):
    """Return the size of a day's ledger row, if every ride is charged and used for training."""
    stored = fingerprints.select_rides(np.ones(len(fingerprints.intervals), dtype=bool))
    training_rows = np.arange(len(stored.intervals), dtype=np.int32)
    return len(replace(stored, training_rows=training_rows).to_bytes())


def main(workspace):
    """Print the metrics for the workspace's current projected trips."""
    projected, key = workspace.projected_trips.get_current(), secrets.token_bytes(32)
    crs = RoadNetwork.load(workspace.road_network[projected.record.inputs["road_network"]]).crs
    files = get_partition_files(projected)
    partitions = {day: load_arrays(TripPartition, file) for day, file in files.items()}

    start_s = time.perf_counter()
    fingerprints = {
        day: FingerprintedDay.from_partition(partition, crs, key)
        for day, partition in partitions.items()
    }
    hashed_s = time.perf_counter()
    rides = InputRides(fingerprints)
    components = label_components(len(rides), *rides.find_copies())
    searched_s = time.perf_counter()

    # Of each set of copies, a spend reads one.
    collision_count = len(rides) - len(np.unique(components))
    recognized_count = sum(
        count_recognized_rides(partitions[day], fingerprints[day], crs, key) for day in files
    )
    byte_count = sum(map(measure_stored_bytes, fingerprints.values()))
    print(f"Rides: {len(rides):,} on {len(files):,} days")
    print(f"Collisions: {collision_count:,} ({collision_count / len(rides):.4%})")
    print(f"Recall at {_DECIMAL_COUNT} decimals: {recognized_count / len(rides):.4%}")
    print(f"Time: {hashed_s - start_s:.2f} s to hash, {searched_s - hashed_s:.2f} s to search")
    print(f"Ledger size: {byte_count / len(rides):.0f} bytes per ride")


if __name__ == "__main__":
    main(Workspace(Path(sys.argv[1])))
