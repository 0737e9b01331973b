"""The membership veto on empty legs, and on rides that leave the map."""

from dataclasses import replace

import numpy as np
import pytest

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.gates.membership.synthetic_routes import SyntheticTrips
from ghostfleet_assets.gates.on_map import select_fixes
from ghostfleet_assets.gates.reference import RealReference, filter_fleet
from ghostfleet_assets.gates.validation import run_membership_tests, validate_trips
from ghostfleet_resources.errors import InputError
from tests.factories.fleets import NETWORK, SETTINGS, make_fleet, make_real_fleets, translate_trips

REAL = make_fleet(0)
RIDES, MATCHED = make_real_fleets(REAL)
VACANT, _ = make_real_fleets(make_fleet(2))
REFERENCE = RealReference(RIDES, MATCHED, NETWORK, SETTINGS, VACANT)
INDEPENDENT_RIDES, INDEPENDENT_LEGS = make_fleet(1), make_fleet(3).trips
TRAINING_RUNS = VACANT.trips.take(~VACANT.held_out)


def run_veto(*, rides=(), legs=(), reference=REFERENCE):
    """Test the independent rides and legs, and also the given ones."""
    synthetic = SyntheticTrips(
        Trips.concatenate([INDEPENDENT_RIDES.trips, *rides]),
        INDEPENDENT_RIDES.routes,
        Trips.concatenate([INDEPENDENT_LEGS, *legs]),
    )
    return run_membership_tests(reference, synthetic)


def list_failed_tests(result):
    return [reason.split(":")[0] for reason in result.list_failure_reasons()]


def take_first_of_size(trips, size):
    return trips.take(np.flatnonzero(trips.sizes == size)[:1])


def interpolate_fixes(trips):
    xy, last_fixes = 0.8 * trips.xy + 0.2 * np.roll(trips.xy, -1, axis=0), trips.offsets[1:] - 1
    xy[last_fixes] = trips.xy[last_fixes]
    return replace(trips, xy=xy)


def add_noise(trips, noise_m=3, seed=0):
    return translate_trips(trips, np.random.default_rng(seed).normal(0, noise_m, trips.xy.shape))


def make_waits(seed, count=300, size=150):
    """Return waits at one stand, 8 m from the road, whose fixes are GPS noise."""
    offsets = np.arange(count + 1) * size
    xy = np.tile(NETWORK.node_xy[100] + (75, 8), (offsets[-1], 1))
    waits = Trips(offsets, np.arange(count) % 50, np.arange(offsets[-1]) * 40.0, xy)
    return add_noise(waits, 4, seed)


def test_veto_passes_independent_legs():
    result = run_veto()
    assert result.verdict.passed
    assert result.has_leg_hit_tests
    assert result.verdict.figures["audited_empty_legs"] == len(INDEPENDENT_LEGS)


@pytest.mark.parametrize(
    ("role", "source"), [("legs", TRAINING_RUNS), ("legs", REAL.trips), ("rides", TRAINING_RUNS)]
)
def test_veto_detects_single_copy_between_any_kinds_of_trip(role, source):
    result = run_veto(**{role: [translate_trips(take_first_of_size(source, 8), (12, -5))]})
    assert list_failed_tests(result) == ["Raw traces"]
    assert (result.raw_trace_copy, result.subsequence_copy_count) == (True, 1)


def test_veto_detects_legs_interpolated_along_vacant_runs():
    source = TRAINING_RUNS.take(np.flatnonzero(TRAINING_RUNS.sizes >= 14)[::30])
    result = run_veto(legs=[interpolate_fixes(source)])
    assert (result.raw_trace_copy, result.subsequence_copy_count) == (True, 0)


def test_veto_detects_vacant_runs_copied_with_noise():
    result = run_veto(legs=[add_noise(TRAINING_RUNS.take(np.arange(0, len(TRAINING_RUNS), 10)))])
    assert list_failed_tests(result) == ["Route copies"]
    assert "vacant runs" in result.verdict.reason


def test_veto_detects_noisy_copies_that_include_dropoff_and_pickup():
    whole = VACANT.trips
    fix_indices, sizes = ragged.get_indices_in_row(whole.offsets), whole.sizes.repeat(whole.sizes)
    dropoffs, pickups = (
        select_fixes(whole, fix_indices == 0),
        select_fixes(whole, fix_indices == sizes - 1),
    )
    runs = select_fixes(whole, (fix_indices > 0) & (fix_indices < sizes - 1))
    ride_ends = Trips.concatenate([dropoffs, pickups])
    rides = replace(
        RIDES, trips=ride_ends, ride=np.arange(len(ride_ends)), held_out=ride_ends.vehicle % 5 == 0
    )
    reference = replace(REFERENCE, rides=rides, vacant=replace(VACANT, trips=runs))
    copies = add_noise(TRAINING_RUNS.take(np.arange(0, len(TRAINING_RUNS), 10)))
    assert list_failed_tests(run_veto(legs=[copies], reference=reference)) == ["Route copies"]


def test_veto_passes_waits_at_a_stand_where_real_vehicles_wait():
    runs = Trips.concatenate([VACANT.trips, make_waits(0)])
    vacant = replace(VACANT, trips=runs, held_out=runs.vehicle % 5 == 0)
    result = run_veto(legs=[make_waits(1)], reference=replace(REFERENCE, vacant=vacant))
    assert result.verdict.passed


def test_veto_tests_only_raw_traces_of_legs_when_few_vehicles_drive_empty():
    reference = replace(REFERENCE, vacant=filter_fleet(VACANT, VACANT.trips.vehicle < 5))
    result = run_veto(reference=reference)
    assert result.verdict.passed
    assert "Too few real vehicles drive empty" in result.verdict.reason
    copy = take_first_of_size(reference.vacant.trips, 8)
    assert run_veto(legs=[copy], reference=reference).raw_trace_copy


def test_veto_rejects_nan_in_leg():
    with pytest.raises(InputError, match="NaN"):
        run_veto(legs=[translate_trips(take_first_of_size(TRAINING_RUNS, 8), np.nan)])


def make_external_reference(is_external):
    """Continue the masked real rides for six fixes, far beyond the map."""
    trips, extra_count = REAL.trips, 6
    rows = np.flatnonzero(is_external).repeat(extra_count)
    steps = np.tile(np.arange(1, extra_count + 1), is_external.sum())
    raw = Trips(
        ragged.sizes_to_offsets(trips.sizes + extra_count * is_external),
        trips.vehicle,
        np.insert(trips.time_s, trips.offsets[rows + 1], trips.end_s[rows] + steps),
        np.insert(
            trips.xy,
            trips.offsets[rows + 1],
            trips.destination_xy[rows] + 6_000.0 * steps[:, None],
            axis=0,
        ),
    )
    # Half are matched with an external end. The others are clipped by the gates.
    external_ends = np.column_stack(
        [np.zeros_like(is_external), is_external & (trips.vehicle % 2 == 0)]
    )
    routed = RoutedTrips(trips, REAL.routes, REAL.along_m, external_ends)
    return RealReference(
        replace(RIDES, trips=raw), replace(MATCHED, routed=routed), NETWORK, SETTINGS
    )


@pytest.mark.parametrize("parity", [0, 1])
@pytest.mark.parametrize("copy_fixes", [lambda trips: trips, interpolate_fixes])
def test_veto_detects_copy_of_on_map_part_of_external_ride(parity, copy_fixes):
    is_external = (REAL.trips.sizes >= 14) & (REAL.trips.vehicle % 2 == parity)
    copies = copy_fixes(REAL.trips.take(np.flatnonzero(is_external)[::20]))
    assert run_veto(rides=[copies], reference=make_external_reference(is_external)).raw_trace_copy


def test_utility_compares_only_on_map_parts():
    reference = make_external_reference(np.arange(len(REAL)) % 3 == 0)
    on_map = reference.rides_on_map.trips
    assert np.array_equal(np.sort(on_map.displacement_m), np.sort(REAL.trips.displacement_m))
    synthetic = SyntheticTrips(INDEPENDENT_RIDES.trips, INDEPENDENT_RIDES.routes)
    expected, actual = (validate_trips(real, synthetic).utility for real in (REFERENCE, reference))
    for expected_verdict, verdict in zip(expected, actual, strict=True):
        assert verdict.figures == pytest.approx(expected_verdict.figures, rel=0.05)
