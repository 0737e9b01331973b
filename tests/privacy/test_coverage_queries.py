"""The sensitivity of the totals by outcome, for training and held-out vehicles."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ghostfleet_assets.core.ride_outcomes import RideOutcome
from ghostfleet_assets.prior.measurement.coverage_queries import measure_coverage
from ghostfleet_assets.privacy.training_set import RideOutcomes
from ghostfleet_assets.privacy.units import PrivacyUnits
from tests.factories import fleets
from tests.factories.canaries import record_noise_inputs
from tests.factories.spends import make_training_set

TRAINING_MU, HELD_OUT_MU, MAX_TRIPS = 0.02, 0.25, 3
ROUTED = fleets.make_fleet(0, trip_count=2)
RIDES = st.lists(
    st.tuples(st.integers(0, 3), st.integers(0, 1), st.sampled_from(RideOutcome)),
    min_size=1,
    max_size=80,
)
"""Each is a vehicle, a day and an outcome. Odd vehicles are held out."""


def measure_without_noise(rides, unit):
    """Return the counts of the training and the held-out table, and their noise deviations."""

    def build_outcomes(parity):
        vehicle, day, outcome = rides[rides[:, 0] % 2 == parity].T
        units = PrivacyUnits.from_trips(unit, vehicle, day, max_trips=MAX_TRIPS, day_count=1)
        return RideOutcomes(outcome, units)

    real = replace(
        make_training_set(ROUTED, unit, MAX_TRIPS),
        training_outcomes=build_outcomes(0),
        held_out_outcomes=build_outcomes(1),
    )
    with record_noise_inputs():
        tables = list(measure_coverage(real, training_mu=TRAINING_MU, held_out_mu=HELD_OUT_MU))
    _, counts, sigmas = zip(*tables, strict=True)
    return np.array(counts), np.array(sigmas)


@pytest.mark.parametrize(("unit", "key_size"), [("trip", 0), ("vehicle_day", 2), ("vehicle", 1)])
@settings(derandomize=True, max_examples=40, deadline=None)
@given(rides=RIDES)
@example(rides=[(0, 0, RideOutcome.ON_MAP)] * 500)
@example(rides=[(1, 0, RideOutcome.OFF_MAP)] * 500)
def test_removing_a_unit_changes_only_its_own_table_within_mu(unit, key_size, rides):
    rides = np.array(rides)
    is_in_unit = (rides[:, :key_size] == rides[0, :key_size]).all(axis=1)
    counts, sigmas = measure_without_noise(rides, unit)
    neighbor_counts, neighbor_sigmas = measure_without_noise(
        rides[~is_in_unit] if key_size else rides[1:], unit
    )
    assert np.array_equal(sigmas, neighbor_sigmas)
    mus = np.linalg.norm(counts - neighbor_counts, axis=1) / sigmas
    table = rides[0, 0] % 2
    assert 0 < mus[table] <= (TRAINING_MU, HELD_OUT_MU)[table] * (1 + 1e-6)
    assert mus[1 - table] == 0


def test_totals_count_each_ride_under_its_outcome():
    counts, _ = measure_without_noise(
        np.array([(0, 0, 1), (2, 1, 1), (0, 0, 2), (1, 0, 3)]), "trip"
    )
    assert counts.tolist() == [[0, 2, 1, 0], [0, 0, 0, 1]]
