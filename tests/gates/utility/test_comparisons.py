"""The four utility checks, and the mobility measures that they compare."""

from dataclasses import replace

import numpy as np
import pytest

from ghostfleet_assets.gates.utility.comparisons import compare_mobility
from ghostfleet_assets.gates.utility.strata import MobilityMeasures
from ghostfleet_assets.gates.verdict import UTILITY_CHECKS, CheckStatus
from tests.factories.fleets import make_fleet
from tests.factories.geometry import make_trips

REAL, INDEPENDENT = make_fleet(0).trips, make_fleet(1).trips
ALL_PASSED = dict.fromkeys(UTILITY_CHECKS, CheckStatus.PASS)


def measure_mobility(trips):
    return MobilityMeasures.from_trips(trips, "UTC")


def get_outcomes(real, synthetic):
    return {check.name: check.verdict.outcome for check in compare_mobility(real, synthetic)}


def test_utility_checks_pass_independent_trips():
    assert get_outcomes(measure_mobility(REAL), measure_mobility(INDEPENDENT)) == ALL_PASSED


@pytest.mark.parametrize(
    ("check_name", "field", "distort"),
    [
        ("jump_exponent", "displacement_m", lambda meters: meters * 1.3),
        ("wait_exponent", "wait_s", lambda seconds: seconds * 1.5),
        ("radius_of_gyration", "gyration_m", lambda meters: meters * 0.8),
        ("visitation", "visit_xy", lambda xy: xy + 600),
    ],
)
@pytest.mark.parametrize("is_light_stratum_only", [False, True])
def test_utility_check_fails_its_distortion(check_name, field, distort, is_light_stratum_only):
    real, synthetic = measure_mobility(REAL), measure_mobility(INDEPENDENT)
    observations = getattr(synthetic, field)
    max_trip_count = real.get_terciles()[0].max_trip_count if is_light_stratum_only else np.inf
    rows, values = observations.daily_trip_count <= max_trip_count, observations.values.copy()
    values[rows] = distort(values[rows])
    distorted = replace(synthetic, **{field: replace(observations, values=values)})
    assert get_outcomes(real, distorted) == ALL_PASSED | {check_name: CheckStatus.FAIL}


def test_mobility_measures_split_at_local_midnight():
    hours = (9, 11, 13)  # Midnight in Auckland falls between the last two.
    trips = make_trips(
        [[(hour * 3600, 0, 0), (hour * 3600 + 600, 100 * hour, 0)] for hour in hours]
    )
    mobility = MobilityMeasures.from_trips(trips, "Pacific/Auckland")
    assert mobility.wait_s.values.tolist() == [6_600]
    assert mobility.gyration_m.values.tolist() == [100, 0]
    assert mobility.displacement_m.daily_trip_count.tolist() == [2, 2, 1]


def test_utility_checks_do_not_pass_when_each_vehicle_has_one_trip():
    synthetic = measure_mobility(replace(INDEPENDENT, vehicle=np.arange(len(INDEPENDENT))))
    verdicts = [check.verdict for check in compare_mobility(measure_mobility(REAL), synthetic)]
    assert not any(verdict.passed for verdict in verdicts)
    assert "10 synthetic waits" in verdicts[1].reason


@pytest.mark.parametrize(("real_count", "synthetic_count"), [(0, 4_000), (4_000, 0), (100, 4_000)])
def test_utility_checks_report_too_little_data_when_trips_are_few(real_count, synthetic_count):
    real = measure_mobility(REAL.take(np.arange(real_count)))
    synthetic = measure_mobility(INDEPENDENT.take(np.arange(synthetic_count)))
    assert set(get_outcomes(real, synthetic).values()) == {CheckStatus.INSUFFICIENT_DATA}
