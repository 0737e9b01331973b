"""Compare map matching speed with fastmm on one core: `python -m benchmarks.matching WORKSPACE`.

WORKSPACE must have materialized `projected_trips`, and is not modified. Each matcher's setup time
and memory are measured in a separate process.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.fastmm_client import FastmmSettings, start_fastmm
from benchmarks.processes import read_peak_memory_gb, run_in_subprocess
from benchmarks.timing import measure_median_seconds
from ghostfleet_assets.core.fleet import Fleet
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.matching.matcher import Matcher
from ghostfleet_resources.settings.inputs import TripSettings
from ghostfleet_resources.settings.matching import MatchingSettings
from ghostfleet_resources.workspace import Workspace

SAMPLE_SIZE = 50_000
CHUNK_SIZE = 2_000
ROUND_COUNT = 5


def load_inputs(workspace_directory: Path) -> tuple[Fleet, RoadNetwork]:
    workspace = Workspace(workspace_directory)
    network = RoadNetwork.load(workspace.road_network.get_current())
    return Fleet.load(workspace.projected_trips.get_current()), network


def compile_kernels(workspace_directory: Path) -> None:
    fleet, network = load_inputs(workspace_directory)
    Matcher.build(network, MatchingSettings(reach_m=100), TripSettings()).match(
        fleet.trips, slice(1)
    )


def prepare_matching(network: RoadNetwork, trips: Trips) -> Callable[[], None]:
    matcher = Matcher.build(network, MatchingSettings(), TripSettings())

    def match_trips() -> None:
        for start in range(0, len(trips), CHUNK_SIZE):
            matcher.match(trips, slice(start, start + CHUNK_SIZE))

    return match_trips


def load_sample(workspace_directory: Path) -> tuple[RoadNetwork, Trips]:
    fleet, network = load_inputs(workspace_directory)
    return network, fleet.trips.take(np.arange(min(SAMPLE_SIZE, len(fleet.trips))))


def measure_setup_and_memory(workspace_directory: Path) -> tuple[float, float]:
    """Return the setup time in CPU seconds, and the peak memory in GB."""
    sample, start_s = load_sample(workspace_directory), time.process_time()
    match_trips = prepare_matching(*sample)
    setup_s = time.process_time() - start_s
    match_trips()
    return setup_s, read_peak_memory_gb()


def main(workspace_directory: Path) -> None:
    run_in_subprocess(compile_kernels, workspace_directory)
    setup_and_memory = run_in_subprocess(measure_setup_and_memory, workspace_directory)
    network, trips = load_sample(workspace_directory)
    with start_fastmm(network) as call_fastmm:
        setup_s = call_fastmm("get_cpu_time_s")
        call_fastmm("load_trips", trips.xy, trips.offsets)
        functions = [
            prepare_matching(network, trips),
            lambda: call_fastmm("match_trips", FastmmSettings()._asdict()),
        ]
        seconds = measure_median_seconds(
            functions,
            ROUND_COUNT,
            clock=lambda: time.process_time() + call_fastmm("get_cpu_time_s"),
        )
        ghostfleet_metrics, fastmm_metrics = np.column_stack(
            [
                len(trips.xy) / seconds,
                [setup_and_memory, (setup_s, call_fastmm("get_peak_memory_gb"))],
            ]
        )
    print(f"{'':12}{'fixes/s':>14}{'setup s':>14}{'GB':>14}")
    for label, row in {
        "ghostfleet": ghostfleet_metrics,
        "fastmm": fastmm_metrics,
        "ratio": ghostfleet_metrics / fastmm_metrics,
    }.items():
        print(f"{label:12}" + "".join(f"{value:14,.2f}" for value in row))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
