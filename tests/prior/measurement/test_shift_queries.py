"""The sensitivity of the vehicle-day queries, on days that are built to exceed it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ghostfleet_assets.core import calendar
from ghostfleet_assets.prior.measurement.shift_queries import SHIFT_WEIGHTS, build_shift_queries
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.privacy.counts import FIXED_POINT_SCALE, sum_clipped_contributions
from ghostfleet_assets.privacy.training_set import TrainingSet
from tests.factories.shifts import make_rides

TIMEZONE = "America/Los_Angeles"
DAYS = [19_790, 19_792, 20_030]
"""A usual day, and the days on which clocks went forward and back in 2024."""
RIDES = st.tuples(
    st.sampled_from([-400, 0, 20, 300, 3599, 7199, 7200, 7201]),  # The wait before it.
    st.sampled_from([1, 600, 7200]),  # Its duration.
    st.sampled_from([0, 300, 5000, 90_000]),  # The x coordinate of its ends.
    st.sampled_from([(False, False)] * 3 + [(True, False), (False, True), (True, True)]),
)


def make_day(rows, day=DAYS[0]):
    waits_s, durations_s, x, external_ends = map(np.array, zip(*rows, strict=True))
    start_s = (
        np.cumsum(waits_s + durations_s) - durations_s + calendar.get_midnight_s(day, TIMEZONE)
    )
    xy = np.column_stack([x, np.zeros(len(x))])
    return make_rides(start_s, durations_s, xy, xy, external_ends=external_ends)


def answer_queries(routed, unit="trip"):
    real = TrainingSet.from_trips(routed, TIMEZONE, unit, max_trips=5)
    return {
        name: (
            sum_clipped_contributions(query.contributions, query.bound, real.units)
            / FIXED_POINT_SCALE,
            query.bound.compute_sensitivity(real.units, query.contributions.shape[1]),
        )
        for name, query in build_shift_queries(real).items()
    }


def compute_relative_changes(routed, is_removed, unit="trip"):
    """Return each query's L2 change, divided by its declared sensitivity."""
    neighbor = answer_queries(routed.take(~is_removed), unit)
    return {
        name: np.linalg.norm(counts - neighbor[name][0]) / sensitivity
        for name, (counts, sensitivity) in answer_queries(routed, unit).items()
    }


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    runs=st.lists(st.tuples(RIDES, st.sampled_from([1, 1, 1, 5, 17, 50])), min_size=1, max_size=5),
    removed_run=st.integers(0, 4),
    day=st.sampled_from(DAYS),
    unit=st.sampled_from(["trip", "trip", "vehicle_day", "vehicle"]),
)
def test_shift_queries_stay_within_sensitivity_when_trip_is_removed(runs, removed_run, day, unit):
    routed = make_day([ride for ride, count in runs for _ in range(count)], day)
    removed = sum(count for _, count in runs[: removed_run % len(runs)])
    changes = compute_relative_changes(routed, np.arange(len(routed)) == removed, unit)
    assert changes.keys() == SHIFT_WEIGHTS.keys()
    assert max(changes.values()) <= 1 + 1e-9, changes


@pytest.mark.parametrize(
    ("name", "rows", "min_change"),
    [
        (names.SHIFT_SIZE_KNOT, [(60, 60, 0, (False, False))] * 8, 0.99),
        (names.EXTERNAL_KIND_BY_WAIT, [(300, 600, 0, (True, True))] * 3, 0.99),
        (names.VACANT_HOUR, [(7200, 3600, 0, (False, False))] * 3, 0.99),
        (names.DROPOFF_DISTANCE, [(60, 60, x, (False, False)) for x in (0, 9000, 0)], 0.99),
        (names.SIZE_CLASS_BY_WAIT, [(300, 600, 0, (False, False))] * 18, 0.6),
    ],
)
def test_shift_query_approaches_sensitivity_when_second_trip_is_removed(name, rows, min_change):
    routed = make_day(rows)
    assert min_change < compute_relative_changes(routed, np.arange(len(routed)) == 1)[name] <= 1


def test_shift_queries_relate_no_two_days():
    routed = make_day([(500, 700, x, (x == 0, False)) for x in (0, 300, 5000, 900) * 30])
    days = calendar.get_local_day(routed.trips.start_s, TIMEZONE)
    first, second = (answer_queries(routed.take(days == day)) for day in np.unique(days))
    for name, (counts, _) in answer_queries(routed).items():
        assert counts.any(), name
        np.testing.assert_allclose(counts, first[name][0] + second[name][0], err_msg=name)
