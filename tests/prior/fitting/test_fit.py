import io
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import ks_2samp

from ghostfleet_assets.core import calendar
from ghostfleet_assets.core.arrays import load_arrays, save_arrays
from ghostfleet_assets.core.shifts import Shifts
from ghostfleet_assets.prior.fitting.fit import fit_prior
from ghostfleet_assets.prior.model.chaining import SHIFT_SIZE_BOUNDS
from ghostfleet_assets.prior.model.route_prior import RoutePrior
from ghostfleet_assets.prior.model.shift_statistics import WAIT_EDGES_S
from ghostfleet_resources.errors import InsufficientDataError, SettingsError
from ghostfleet_resources.settings.inputs import TripSettings
from tests.factories import priors
from tests.factories.priors import DAYS, NETWORK, make_known_fleet, make_known_prior

STATISTICS = {
    "origin_x": lambda trips: trips.origin_xy[:, 0],
    "destination_x": lambda trips: trips.destination_xy[:, 0],
    "displacement": lambda trips: trips.displacement_m,
    "length": lambda trips: trips.length_m,
    # In whole intervals, because the fleet's durations are exact multiples of 40 s.
    "duration": lambda trips: np.rint(trips.duration_s / 40),
    "time_of_day": lambda trips: trips.start_s % calendar.DAY_S,
}


@pytest.fixture(scope="module")
def simulated():
    return priors.simulate_trips(make_known_prior(), 8000, np.random.default_rng(0))


@pytest.mark.parametrize("statistic", STATISTICS)
def test_fit_recovers_trip_distribution(simulated, statistic):
    real, synthetic = (
        STATISTICS[statistic](side.trips) for side in (make_known_fleet(), simulated)
    )
    assert ks_2samp(real, synthetic, method="asymp").statistic < 0.08


def test_fit_recovers_road_use_when_drivers_ignore_arterials(simulated):
    real_use, simulated_use = (
        np.bincount(side.routes.edges, minlength=NETWORK.edge_count)
        for side in (make_known_fleet(), simulated)
    )
    is_arterial = NETWORK.edge_class == 2
    assert np.corrcoef(real_use, simulated_use)[0, 1] > 0.8
    assert simulated_use[is_arterial].sum() / simulated_use.sum() == pytest.approx(
        real_use[is_arterial].sum() / real_use.sum(), abs=0.05
    )


def test_fit_recovers_waits_and_shift_sizes():
    chaining = make_known_prior().chaining
    wait_cdf = chaining.wait_deadhead_probabilities.sum(axis=1).cumsum()
    trips = make_known_fleet().trips
    shifts = Shifts.from_trips(trips, calendar.get_local_day(trips.start_s, "UTC"))
    median_wait_s = np.interp(0.5, wait_cdf[:-1], WAIT_EDGES_S)
    assert median_wait_s == pytest.approx(np.median(shifts.compute_waits_s(trips)), rel=0.1)
    bin_centers = (SHIFT_SIZE_BOUNDS[:-1] + SHIFT_SIZE_BOUNDS[1:] - 1) / 2
    mean_size = chaining.shift_size_probabilities @ bin_centers
    assert mean_size == pytest.approx(shifts.sizes.mean(), rel=0.1)


def test_fit_recovers_dates_when_days_have_gaps():
    prior = make_known_prior()
    assert (prior.feed.first_day, prior.feed.last_day) == (DAYS[0], DAYS[-1])
    day_weights = prior.demand.hourly_weights.sum(axis=1)
    np.testing.assert_allclose(day_weights / day_weights.sum(), [0.25, 0.25, 0.5], atol=0.03)


def test_fit_plans_trips_only_on_dates_of_counts(simulated):
    assert set(calendar.get_local_day(simulated.trips.start_s, "UTC")) == set(DAYS)


def test_select_days_restricts_dates_and_scales_size(rng):
    prior = make_known_prior()
    selected = prior.select_days(DAYS[0] + 1, None).select_days(None, DAYS[2] - 1)
    assert (selected.feed.first_day, selected.feed.last_day) == (DAYS[1], DAYS[1])
    assert selected.ride_count == pytest.approx(prior.ride_count / 4, rel=0.1)
    trips = priors.simulate_trips(selected, 200, rng).trips
    assert set(calendar.get_local_day(trips.start_s, "UTC")) == {DAYS[1]}
    with pytest.raises(SettingsError, match=r"release\.first_day"):
        prior.select_days(DAYS[1] + 1, DAYS[2] - 1)


def test_fit_raises_when_counts_have_no_days(rng):
    counts = replace(priors.make_known_counts(), days=np.array([], dtype=np.int64))
    with pytest.raises(InsufficientDataError, match="ghostfleet run"):
        fit_prior(counts, NETWORK, priors.FEED, TripSettings(), rng)


def test_prior_samples_same_trips_after_round_trip(simulated):
    save_arrays(make_known_prior(), buffer := io.BytesIO())
    loaded = load_arrays(RoutePrior, io.BytesIO(buffer.getvalue()))
    resampled = priors.simulate_trips(loaded, 8000, np.random.default_rng(0))
    np.testing.assert_array_equal(resampled.trips.xy, simulated.trips.xy)
    np.testing.assert_array_equal(resampled.trips.time_s, simulated.trips.time_s)
