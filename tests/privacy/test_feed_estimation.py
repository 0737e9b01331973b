"""The DP estimates of a spend's dates and fix interval."""

from collections import Counter
from datetime import date

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from ghostfleet_assets.core.calendar import to_day
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.privacy.feed_estimation import (
    FeedBudget,
    compute_detection_z,
    estimate_dates,
    estimate_interval_s,
    get_day_domain,
)
from ghostfleet_assets.privacy.units import PrivacyUnits
from tests.factories.canaries import compute_rate_bounds, record_noise_inputs
from tests.factories.spends import MECHANISMS, make_spend

pytestmark = pytest.mark.usefixtures("seeded_noise")

BUDGET = FeedBudget.from_mu(MECHANISMS.counts_mu, "trip", estimates_interval=True)
SIGMA = 1 / BUDGET.dates_mu
"""The standard deviation of a day's count: about 25 trips."""
FIRST_DAY = 20_000
FULL_DOMAIN = range(to_day(date(2000, 1, 1)), to_day(date(2027, 1, 1)))
NARROW_DOMAIN = range(FIRST_DAY - 30, FIRST_DAY + 30)


def make_trips(intervals_s, fix_count=4):
    """Make one stationary trip with each of `intervals_s`."""
    time_s = np.outer(intervals_s, np.arange(fix_count, dtype=float)).ravel()
    offsets = np.arange(len(intervals_s) + 1) * fix_count
    return Trips(offsets, np.zeros(len(intervals_s), int), time_s, np.zeros((len(time_s), 2)))


def detect_days(trip_counts, domain=FULL_DOMAIN, **options):
    """Estimate dates from trip counts by day. Days are offsets from `FIRST_DAY` in both."""
    day = FIRST_DAY + np.repeat(list(trip_counts), list(trip_counts.values()))
    estimate = estimate_dates(
        day, PrivacyUnits.from_trip_count(len(day)), domain, BUDGET.dates_mu, **options
    )
    return (estimate.days - FIRST_DAY).tolist()


@pytest.mark.parametrize("days", [[0], [0, 1, 2], [0, 1, 3, 4], [0, 1, 400, 401]])
def test_estimate_dates_finds_exactly_the_busy_days(days):
    for _ in range(5):
        assert detect_days(dict.fromkeys(days, 1000)) == days


def test_estimate_dates_finds_long_run_when_single_days_are_within_noise():
    days = detect_days(dict.fromkeys(range(60), round(2 * SIGMA)))
    assert len(set(days) ^ set(range(60))) <= 4


def test_estimate_dates_ignores_few_rides_with_wrong_clocks():
    assert detect_days({-3000: 5, -1: 1, 0: 1000, 365: 5}) == [0]


def test_estimate_dates_adds_no_day_from_noise_when_earlier_days_are_known():
    for _ in range(20):
        assert detect_days({0: 5}, known_days=[FIRST_DAY]) == []


def test_estimate_dates_needs_less_evidence_beside_known_day():
    trip_counts, known_days = dict.fromkeys([1, 20], round(5 * SIGMA)), [FIRST_DAY]
    with record_noise_inputs():
        assert detect_days(trip_counts, known_days=known_days) == [1]


def test_estimate_dates_returns_a_day_for_first_spend_when_counts_are_only_noise():
    assert detect_days({0: 1})


@pytest.mark.parametrize(("trip_count", "expected"), [(5, [-1, 0, 1]), (1000, [0])])
def test_estimate_dates_uses_declared_days_only_when_counts_are_weak(trip_count, expected):
    domain = range(FIRST_DAY - 1, FIRST_DAY + 2)
    assert detect_days({0: trip_count}, domain, is_declared=True) == expected


def test_detection_z_counts_units_not_trips():
    vehicle, day = np.repeat(np.arange(100), 8), np.tile(np.arange(8) // 2, 100)
    units = PrivacyUnits.from_trips("vehicle_day", vehicle, day, max_trips=20, day_count=1)
    assert compute_detection_z(day, units, 0.1) == pytest.approx(400 * 0.1 / 4**0.5, rel=1e-4)
    assert compute_detection_z(day[:0], PrivacyUnits.from_trip_count(0), 0.1) == 0


def test_day_domain_depends_on_declared_days_and_reservation_date_only():
    def get_domain(day_offset, declared_days):
        fields = {"id": "20250310-id", "declared_days": declared_days}
        return get_day_domain(make_spend(day_offset).model_copy(update=fields))

    default_domain = range(to_day(date(2000, 1, 1)), to_day(date(2025, 3, 12)))
    assert get_domain(0, (None, None)) == get_domain(50, (None, None)) == default_domain
    first_day, last_day = date(2024, 10, 1), date(2024, 10, 9)
    assert get_domain(0, (first_day, last_day)) == range(to_day(first_day), to_day(last_day) + 1)


def test_estimate_interval_gives_each_trip_one_vote():
    trips = Trips.concatenate([make_trips([1] * 50, fix_count=2000), make_trips([58] * 1000)])
    assert (
        estimate_interval_s(trips, PrivacyUnits.from_trip_count(len(trips)), BUDGET.interval_mu)
        == 60
    )


def test_estimate_interval_gives_each_vehicle_one_vote():
    vehicle = np.append(np.zeros(2000, int), np.arange(1, 40))
    units = PrivacyUnits.from_trips("vehicle", vehicle, vehicle * 0, max_trips=50, day_count=5)
    assert estimate_interval_s(make_trips(np.where(vehicle, 60, 1)), units, mu=1) == 60


TRIP_GROUPS = st.lists(
    st.tuples(
        st.integers(0, 2), st.integers(0, 3), st.sampled_from([1, 30, 60]), st.integers(1, 60)
    ),
    min_size=1,
    max_size=10,
)
"""Each group is a vehicle, a day, an interval and a number of such trips."""


@pytest.mark.parametrize("unit", ["trip", "vehicle_day", "vehicle"])
@settings(derandomize=True, max_examples=25, deadline=None)
@given(groups=TRIP_GROUPS, unit_index=st.integers(0, 1000))
def test_feed_queries_change_by_mu_when_any_unit_is_removed(unit, groups, unit_index):
    *columns, trip_counts = np.array(groups).T
    vehicle, day, intervals_s = (column.repeat(trip_counts) for column in columns)
    mu = 0.1

    def list_noise_inputs(is_kept):
        units = PrivacyUnits.from_trips(
            unit, vehicle[is_kept], day[is_kept], max_trips=40, day_count=4
        )
        with record_noise_inputs() as noise_inputs:
            estimate_dates(day[is_kept], units, range(4), mu)
            estimate_interval_s(make_trips(intervals_s[is_kept]), units, mu)
        return noise_inputs

    units = PrivacyUnits.from_trips(unit, vehicle, day, max_trips=40, day_count=4)
    all_inputs = list_noise_inputs(np.ones(len(day), dtype=bool))
    neighbor_inputs = list_noise_inputs(units.unit_indices != unit_index % units.count)
    assert len(all_inputs) == 2
    for (counts, scale), (neighbor_counts, neighbor_scale) in zip(
        all_inputs, neighbor_inputs, strict=True
    ):
        assert scale == neighbor_scale
        assert 0.999 * mu < np.linalg.norm(counts - neighbor_counts) / scale <= mu + 1e-12


def count_published_feeds(trip_counts, intervals_s, draw_count):
    """Count how often each first day, last day and interval is published."""
    trips, outcomes = make_trips(intervals_s), Counter()
    for _ in range(draw_count):
        days = detect_days(trip_counts, NARROW_DOMAIN)
        interval_s = estimate_interval_s(
            trips, PrivacyUnits.from_trip_count(len(trips)), BUDGET.interval_mu
        )
        outcomes.update([("first_day", days[0]), ("last_day", days[-1]), ("interval", interval_s)])
    return outcomes


def list_gdp_violations(edge_day, edge_trip_count, draw_count=200):
    """List the fields whose frequencies on two neighboring inputs contradict their mu.

    The differing ride is on `edge_day`, beside `edge_trip_count` others, and breaks a tied vote.
    """
    tied_intervals_s = [30, 60] * 1000
    neighbors = [
        count_published_feeds(
            {0: 1000, 1: 1000 - edge_trip_count, edge_day: edge_trip_count + ride_count},
            tied_intervals_s + [60] * ride_count,
            draw_count,
        )
        for ride_count in (0, 1)
    ]
    violations = set()
    for field, value in neighbors[0] | neighbors[1]:
        counts = np.array([outcomes[field, value] for outcomes in neighbors])
        min_rates, max_rates = compute_rate_bounds(counts, draw_count, 1e-3)
        mu = BUDGET.interval_mu if field == "interval" else BUDGET.dates_mu
        if norm.ppf(min_rates.max()) - norm.ppf(max_rates.min()) > mu:
            violations.add(field)
    return violations


THRESHOLD_TRIP_COUNT = int(4 * SIGMA)
"""Without noise, one more ride than this makes a day beside the busy ones active."""


@pytest.mark.parametrize("edge_day", [-1, 2])
@pytest.mark.parametrize("edge_trip_count", [0, THRESHOLD_TRIP_COUNT])
def test_published_feed_satisfies_gdp_when_differing_ride_is_on_edge_day(edge_day, edge_trip_count):
    assert list_gdp_violations(edge_day, edge_trip_count) == set()


@pytest.mark.parametrize(("edge_day", "field"), [(-1, "first_day"), (2, "last_day")])
def test_published_feed_violates_gdp_when_noise_is_disabled(edge_day, field):
    with record_noise_inputs():
        violations = list_gdp_violations(edge_day, THRESHOLD_TRIP_COUNT, draw_count=30)
    assert violations == {field, "interval"}
