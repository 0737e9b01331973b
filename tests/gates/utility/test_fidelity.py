"""The fidelity metrics."""

from dataclasses import replace

import numpy as np
import pytest

from ghostfleet_assets.gates.measuring import RoadDistanceIndex
from ghostfleet_assets.gates.utility.fidelity import compute_on_road_fraction, measure_fidelity
from tests.factories.fleets import NETWORK, make_fleet, translate_trips
from tests.factories.geometry import make_trips

REAL, INDEPENDENT = make_fleet(0).trips, make_fleet(1).trips


def test_jsd_is_divergence_in_nats_not_its_square_root():
    fast_trips = make_trips([[(0, 0, 0), (60, 300, 0)]] * 50)
    slow_trips = replace(fast_trips, time_s=fast_trips.time_s * 5)
    fidelity = measure_fidelity(fast_trips, slow_trips, "UTC")
    assert (fidelity.jsd_duration, fidelity.jsd_speed) == pytest.approx((np.log(2), np.log(2)))
    assert (fidelity.jsd_length, fidelity.jsd_density, fidelity.jsd_outflow) == (0, 0, 0)
    assert fidelity.travel_time_error_s == pytest.approx(240)


@pytest.mark.parametrize(
    ("metric", "distorted"),
    [
        ("jsd_density", translate_trips(INDEPENDENT, (75, 75))),
        ("jsd_length", replace(INDEPENDENT, xy=INDEPENDENT.xy * 1.5)),
        ("jsd_outflow", replace(INDEPENDENT, time_s=INDEPENDENT.time_s + 3 * 3600)),
    ],
)
def test_fidelity_metric_exceeds_baseline_when_trips_are_distorted(metric, distorted):
    baseline = getattr(measure_fidelity(REAL, INDEPENDENT, "UTC"), metric)
    assert getattr(measure_fidelity(REAL, distorted, "UTC"), metric) > 10 * baseline


def test_on_road_fraction_counts_fixes_within_20_m():
    noiseless, road_index = (
        make_fleet(2, trip_count=50, noise_m=0.0).trips,
        RoadDistanceIndex(NETWORK),
    )
    assert compute_on_road_fraction(translate_trips(noiseless, (14, 14)), road_index) == 1
    assert compute_on_road_fraction(translate_trips(noiseless, (75, 75)), road_index) < 0.35
