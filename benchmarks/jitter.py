"""The false positive rate of the six jitter tests, and their power against each fault.

    python -m benchmarks.jitter DATA_DIRECTORY [false-alarms | power | boundary]

Each simulated vehicle has three occupied fixes of one vehicle-day in
DATA_DIRECTORY/san-francisco/fleet.parquet, whose columns are cab, t, lon_e5, lat_e5 and occupied.
"""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import get_args

import duckdb
import numpy as np

from ghostfleet_assets.core.projection import to_xy
from ghostfleet_assets.export.jitter import apply_jitter
from ghostfleet_assets.gates.jitter.boundary import condition_on_boundary
from ghostfleet_assets.gates.jitter.statistics import MIN_SUBJECTS
from ghostfleet_resources.settings.export import JitterDistributionName, JitterSettings
from tests.factories.jitter import (
    FAULTS,
    FIXES_PER_VEHICLE,
    JitterScenario,
    get_failed_tests,
    jitter_with_clamping,
    jitter_with_rejection,
    make_bounded_scenario,
)

RELEASE_COUNTS = {150: 2_000, 500: 1_500, 2_000: 400, 8_000: 100}
"""Vehicle count -> the number of simulated releases per distribution."""
TRIAL_COUNT = 100


def read_vehicle_days(fleet_file: Path) -> np.ndarray:
    """Return positions in degrees, shape `(vehicle_day_count, FIXES_PER_VEHICLE, 2)`."""
    fixes = duckdb.read_parquet(str(fleet_file)).query(
        "fleet",
        f"""SELECT lon_e5 / 1e5 AS lon, lat_e5 / 1e5 AS lat FROM fleet WHERE occupied::BOOL
        WINDOW day AS (PARTITION BY cab, (t - 7 * 3600) // 86400)
        QUALIFY count(*) OVER day >= {FIXES_PER_VEHICLE}
            AND row_number() OVER (day ORDER BY hash(t)) <= {FIXES_PER_VEHICLE}
        ORDER BY cab, t""",
    )
    return np.column_stack(fixes.to_arrow_table().columns).reshape(-1, FIXES_PER_VEHICLE, 2)


def sample_scenario(vehicle_days: np.ndarray, vehicle_count: int, seed: int) -> JitterScenario:
    scenario = JitterScenario.from_vehicle_count(vehicle_count, seed)
    lonlat = scenario.rng.choice(vehicle_days, vehicle_count, replace=False).reshape(-1, 2)
    xy = to_xy(lonlat, scenario.crs)
    return replace(
        scenario, before=replace(scenario.before, xy=xy), center_xy=np.median(xy, axis=0)
    )


def measure_false_positives(vehicle_days: np.ndarray) -> None:
    for seed, distribution_name in enumerate(get_args(JitterDistributionName)):
        settings = JitterSettings(law=distribution_name)
        failure_count, failures_by_test = 0, Counter[str]()
        for vehicle_count, release_count in RELEASE_COUNTS.items():
            scenario = sample_scenario(vehicle_days, vehicle_count, seed)
            for _ in range(release_count):
                after = apply_jitter(scenario.before, settings, scenario.rng)
                failed_tests = get_failed_tests(scenario.measure_offsets(after.xy, settings))
                failure_count += bool(failed_tests)
                failures_by_test.update(failed_tests)
        print(
            f"{distribution_name:16} {failure_count} of {sum(RELEASE_COUNTS.values()):,} "
            f"{dict(failures_by_test)}",
            flush=True,
        )


def measure_power(vehicle_days: np.ndarray) -> None:
    vehicle_counts = (MIN_SUBJECTS, 500, 2_000)
    print(f"Of {TRIAL_COUNT}: failed the fault's own test / any, with {vehicle_counts} vehicles")
    scenarios_by_size = [
        [sample_scenario(vehicle_days, vehicle_count, seed) for seed in range(TRIAL_COUNT)]
        for vehicle_count in vehicle_counts
    ]
    for fault_name, fault in FAULTS.items():
        cells = []
        for scenarios in scenarios_by_size:
            failures = [
                get_failed_tests(scenario.measure_offsets(fault.apply(scenario)))
                for scenario in scenarios
            ]
            own_test_count = sum(fault.test_name in failed_tests for failed_tests in failures)
            cells.append(f"{own_test_count:4} /{sum(map(bool, failures)):4}")
        print(f"{fault_name:36}", *cells, sep="  ", flush=True)


def measure_boundary_failures(_vehicle_days: np.ndarray) -> None:
    """Use about 500 simulated vehicles, a quarter of which could cross the boundary."""
    methods = (jitter_with_rejection, 1_000), (jitter_with_clamping, TRIAL_COUNT)
    for apply_bounded_jitter, trial_count in methods:
        failure_count = 0
        for seed in range(trial_count):
            scenario, boundary = make_bounded_scenario(2_000, seed)
            after_xy = apply_bounded_jitter(scenario, boundary)
            offsets = scenario.measure_offsets(after_xy)
            offsets = condition_on_boundary(offsets, scenario.before, after_xy, boundary)
            failure_count += bool(get_failed_tests(offsets))
        print(
            f"{apply_bounded_jitter.__name__:22} failed {failure_count} of {trial_count:,}",
            flush=True,
        )


def main() -> None:
    experiments = {
        "false-alarms": measure_false_positives,
        "power": measure_power,
        "boundary": measure_boundary_failures,
    }
    vehicle_days = read_vehicle_days(Path(sys.argv[1]) / "san-francisco" / "fleet.parquet")
    for name in sys.argv[2:] or experiments:
        experiments[name](vehicle_days)


if __name__ == "__main__":
    main()
