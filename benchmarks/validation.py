"""The time and memory of validation by data size, and the utility checks' false positive rate.

    python -m benchmarks.validation WORKSPACE

WORKSPACE must have been run up to `synthetic_sample`.
"""

import resource
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from ghostfleet_assets.core.fleet import Fleet
from ghostfleet_assets.core.matched_fleet import MatchedFleet
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.gates.membership.synthetic_routes import SyntheticTrips
from ghostfleet_assets.gates.reference import RealReference
from ghostfleet_assets.gates.utility.comparisons import compare_mobility
from ghostfleet_assets.gates.utility.strata import MobilityMeasures
from ghostfleet_assets.gates.validation import validate_trips
from ghostfleet_assets.reports.validation import render_validation_report
from ghostfleet_resources.workspace import Workspace

SPLIT_COUNT = 20


def time_validation(workspace: Workspace, real: Fleet) -> None:
    settings = workspace.load_settings()
    matched = MatchedFleet.load(workspace.matched_trips.get_current())
    sample = RoutedTrips.load(workspace.synthetic_sample.get_current())
    network = RoadNetwork.load(workspace.road_network.get_current())
    for vehicle_stride in (10, 4, 2, 1):
        real_rows, matched_rows, sample_rows = (
            trips.vehicle % vehicle_stride == 0
            for trips in (real.trips, matched.routed.trips, sample.trips)
        )
        real_subset = replace(
            real,
            trips=real.trips.take(real_rows),
            ride=real.ride[real_rows],
            held_out=real.held_out[real_rows],
        )
        matched_subset = replace(
            matched,
            routed=matched.routed.take(matched_rows),
            held_out=matched.held_out[matched_rows],
        )
        synthetic = sample.take(sample_rows)
        wall_start_s, cpu_start_s = time.perf_counter(), time.process_time()
        validation = validate_trips(
            RealReference(real_subset, matched_subset, network, settings),
            SyntheticTrips(synthetic.trips, synthetic.routes),
        )
        render_validation_report(validation, subtitle="")
        wall_s, cpu_s = time.perf_counter() - wall_start_s, time.process_time() - cpu_start_s
        peak_memory_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(
            f"{len(real_subset.trips):,} real and {len(synthetic):,} synthetic trips: "
            f"{wall_s:.1f} s, {cpu_s:.1f} s of CPU, "
            f"{peak_memory_gb:.1f} GB, {validation.membership.outcome}",
            flush=True,
        )


def count_false_positives(real: Fleet, vehicle_count: int) -> None:
    """Compare a fifth of `vehicle_count` random real vehicles with the other four fifths."""
    rng, failures = np.random.default_rng(0), Counter[str]()
    for _ in range(SPLIT_COUNT):
        vehicles = rng.choice(np.unique(real.trips.vehicle), vehicle_count, replace=False)
        splits = (
            real.trips.take(np.isin(real.trips.vehicle, split_vehicles))
            for split_vehicles in np.split(vehicles, [vehicle_count // 5])
        )
        comparisons = compare_mobility(
            *(MobilityMeasures.from_trips(trips, real.feed.timezone) for trips in splits)
        )
        failures.update(check.name for check in comparisons if not check.verdict.passed)
    print(
        f"{vehicle_count} real vehicles, {SPLIT_COUNT} splits, not passed: {dict(failures)}",
        flush=True,
    )


def main() -> None:
    workspace = Workspace(Path(sys.argv[1]))
    real = Fleet.load(workspace.projected_trips.get_current())
    time_validation(workspace, real)
    for vehicle_count in (40, len(np.unique(real.trips.vehicle))):
        count_false_positives(real, vehicle_count)


if __name__ == "__main__":
    main()
