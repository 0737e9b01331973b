"""Compares synthetic trips with the real fleet: membership veto, utility checks and diagnostics."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ghostfleet_assets.core.arrays import Bools
from ghostfleet_assets.core.calendar import get_local_day
from ghostfleet_assets.core.fleet import Fleet
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.gates.measuring import RoadDistanceIndex, subsample_indices
from ghostfleet_assets.gates.membership.dcr import DistanceToClosestRecord, compute_dcr
from ghostfleet_assets.gates.membership.synthetic_routes import SyntheticTrips, resolve_routes
from ghostfleet_assets.gates.membership.turns import RareTurns, count_rare_turns
from ghostfleet_assets.gates.membership.veto import (
    MIN_SYNTHETIC_TRIPS,
    MembershipResult,
    detect_copies,
)
from ghostfleet_assets.gates.minimum_data import list_unmet_requirements
from ghostfleet_assets.gates.planning.comparison import Measure
from ghostfleet_assets.gates.planning.measures import PlanningInput, measure_planning
from ghostfleet_assets.gates.reference import RealReference
from ghostfleet_assets.gates.utility.comparisons import (
    MIN_OBSERVATIONS,
    Comparison,
    compare_mobility,
)
from ghostfleet_assets.gates.utility.fidelity import (
    MAX_TRIP_COUNT,
    Fidelity,
    compute_on_road_fraction,
    measure_fidelity,
)
from ghostfleet_assets.gates.utility.strata import MobilityMeasures
from ghostfleet_assets.gates.verdict import Verdict
from ghostfleet_resources.errors import InputError

_MAX_EXCESS_OFF_MAP_FRACTION = 0.05
_MAX_TEST_SAMPLE_SIZE = 30_000


@dataclass(frozen=True)
class Diagnostics:
    """Metrics that are reported beside a real-versus-real baseline, and block no release.

    Attributes:
        dcr: Distances to the closest training record.
        rare_turns: Of the training vehicles, then of the held-out vehicles.
        fidelity: Of the synthetic trips against the held-out trips.
        fidelity_baseline: Of equally many training trips against the held-out trips.
        on_road_fractions: The fraction of synthetic fixes near a road, under the keys "on_road"
            and, if the trips before jitter are known, "on_road_before_jitter".
        on_road_baseline: The fraction of held-out fixes near a road.
        planning: The planner's measures. Empty with too few rides.
    """

    dcr: DistanceToClosestRecord
    rare_turns: tuple[RareTurns, RareTurns]
    fidelity: Fidelity
    fidelity_baseline: Fidelity
    on_road_fractions: dict[str, float]
    on_road_baseline: float
    planning: list[Measure]

    def to_metrics(self) -> dict[str, float | None]:
        """Return each metric, and its baseline as `<name>_baseline`; `None` if it is not finite."""
        fix_distances_m = self.dcr.fixes.synthetic_m, self.dcr.fixes.held_out_m
        baselines = asdict(self.fidelity_baseline)
        pairs: dict[str, list[Any]] = {
            "least_distance_m": [distance_m.min() for distance_m in fix_distances_m],
            "within_1_m": [np.mean(distance_m <= 1) for distance_m in fix_distances_m],
            "attack_auc": [self.dcr.attack_auc, self.dcr.baseline_auc],
            "rare_turns_reproduced": [turns.reproduced_fraction for turns in self.rare_turns],
            **{name: [value, baselines[name]] for name, value in asdict(self.fidelity).items()},
            **{
                name: [value, self.on_road_baseline]
                for name, value in self.on_road_fractions.items()
            },
            **{measure.name: [measure.synthetic, measure.floor] for measure in self.planning},
        }
        return {
            name + suffix: float(value) if value is not None and np.isfinite(value) else None
            for name, pair in pairs.items()
            for suffix, value in zip(("", "_baseline"), pair, strict=True)
        }


@dataclass(frozen=True)
class ValidationResult:
    """The results of validation. They use real data without noise, so they stay in `private/`.

    Attributes:
        membership_result: The results of the membership tests.
        comparisons: The results of the utility checks.
        utility_blocks: The setting `gates.utility_blocks`.
        diagnostics: The reported metrics; `None` with too little data.
        held_out: The on-map parts of the held-out real trips, for the report.
        synthetic: The validated trips, for the report.
        timezone: The fleet's time zone.
        network: The road network.
    """

    membership_result: MembershipResult
    comparisons: tuple[Comparison, ...]
    utility_blocks: bool
    diagnostics: Diagnostics | None
    held_out: Trips
    synthetic: Trips
    timezone: str
    network: RoadNetwork

    @property
    def membership(self) -> Verdict:
        """The verdict of the membership veto."""
        return self.membership_result.verdict

    @property
    def raw_trace_copy(self) -> bool:
        """Whether any synthetic trip copies raw GPS."""
        return self.membership_result.raw_trace_copy

    @property
    def utility(self) -> tuple[Verdict, ...]:
        """The verdicts of the utility checks, in the order of `UTILITY_CHECKS`."""
        return tuple(comparison.verdict for comparison in self.comparisons)

    @property
    def passed(self) -> bool:
        """Whether every blocking check passed."""
        blocking_verdicts = (self.membership, *(self.utility if self.utility_blocks else ()))
        return all(verdict.passed for verdict in blocking_verdicts)


def get_test_sample_size(real: Fleet) -> int:
    """Return the number of synthetic trips that the membership tests should receive.

    Supplement a smaller release with `extra_draws`.
    """
    training_trip_count = np.count_nonzero(~real.held_out)
    return int(np.clip(training_trip_count, MIN_SYNTHETIC_TRIPS, _MAX_TEST_SAMPLE_SIZE))


def run_membership_tests(reference: RealReference, synthetic: SyntheticTrips) -> MembershipResult:
    """Run only the membership tests. The parameters are those of `validate_trips`."""
    _require_finite(synthetic)
    routed = resolve_routes(
        synthetic.rides, synthetic.routes, reference.network, reference.settings
    )
    return detect_copies(reference, synthetic, routed)


def validate_trips(
    reference: RealReference,
    synthetic: SyntheticTrips,
    *,
    planning_input: PlanningInput | None = None,
    before_jitter: Trips | None = None,
    extra_draws: SyntheticTrips | None = None,
    days: range | None = None,
) -> ValidationResult:
    """Run the membership tests, the utility checks and the diagnostics.

    The utility checks and the fidelity metrics compare the on-map parts of both sides' rides.

    Args:
        reference: The real fleet.
        synthetic: The trips to validate.
        planning_input: The same trips as a fleet, for the planner's measures. If `synthetic` has
            no routes, the default is its map-matched rides.
        before_jitter: The rides before jitter, for the on-road diagnostic.
        extra_draws: More trips from the same model, to add power to the membership tests only.
        days: The local days that `synthetic` covers, if not all. The membership tests
            compare it with the real trips of every day.

    Raises:
        InputError: If a synthetic fix has a time or position that is not finite.
    """
    network, settings = reference.network, reference.settings
    tested = synthetic if extra_draws is None else synthetic.append_trips(extra_draws)
    _require_finite(tested)
    routed = resolve_routes(tested.rides, tested.routes, network, settings)
    membership = detect_copies(reference, tested, routed)
    if days is not None and extra_draws is not None:
        # Draws from all days would dilute route copies that occur only on the selected ones.
        own_tests = run_membership_tests(reference, synthetic).hit_tests
        membership = replace(membership, hit_tests=own_tests + membership.hit_tests)
    real, rides = reference.rides_on_map, _clip_to_map(reference, synthetic.rides)
    is_comparable = _mask_comparable_trips(real, days)
    held_out, timezone = real.trips.take(real.held_out & is_comparable), real.feed.timezone
    if planning_input is None and routed.matched is not None:
        planning_input = PlanningInput(routed.matched, routed.matched.trips.vehicle)
    diagnostics = None
    if len(rides) and not membership.unmet_requirements:
        road_index = RoadDistanceIndex(network)
        trips_by_metric = {"on_road": synthetic.rides, "on_road_before_jitter": before_jitter}
        diagnostics = Diagnostics(
            compute_dcr(real, tested.rides),
            count_rare_turns(reference.matched, routed.routes, network),
            *_measure_fidelity_with_baseline(real, is_comparable, held_out, rides),
            on_road_fractions={
                name: compute_on_road_fraction(trips, road_index)
                for name, trips in trips_by_metric.items()
                if trips
            },
            on_road_baseline=compute_on_road_fraction(held_out, road_index),
            planning=measure_planning(reference, planning_input) if planning_input else [],
        )
    comparisons = compare_mobility(
        MobilityMeasures.from_trips(held_out, timezone),
        MobilityMeasures.from_trips(rides, timezone),
    )
    utility_blocks = settings.gates.utility_blocks
    return ValidationResult(
        membership,
        comparisons,
        utility_blocks,
        diagnostics,
        held_out,
        synthetic.rides,
        timezone,
        network,
    )


def _clip_to_map(reference: RealReference, rides: Trips) -> Trips:
    """Return the on-map parts of `rides`, unless that would hide that too many leave the map."""
    clipped, _ = reference.clipper.clip_trips(rides)
    real_fraction = len(reference.rides_on_map.trips.xy) / max(len(reference.rides.trips.xy), 1)
    min_fix_count = (real_fraction - _MAX_EXCESS_OFF_MAP_FRACTION) * len(rides.xy)
    return clipped if len(clipped.xy) >= min_fix_count else rides


def _mask_comparable_trips(real: Fleet, days: range | None) -> Bools:
    """Mask the real trips on `days`, since a weekend is not like a whole week.

    If those are too few for a comparison, as after old input is deleted, all trips are masked.
    """
    if days is not None:
        trip_days = get_local_day(real.trips.start_s, real.feed.timezone)
        mask: Bools = (trip_days >= days.start) & (trip_days < days.stop)
        training, held_out = (
            real.trips.vehicle[mask & rows] for rows in (~real.held_out, real.held_out)
        )
        vehicle_day_count = len(np.unique([held_out, trip_days[mask & real.held_out]], axis=1).T)
        if vehicle_day_count >= MIN_OBSERVATIONS and not list_unmet_requirements(
            len(np.unique(training)), len(np.unique(held_out)), len(held_out)
        ):
            return mask
    return np.ones(len(real.trips), dtype=bool)


def _require_finite(synthetic: SyntheticTrips) -> None:
    for trips in (synthetic.rides, synthetic.empty_legs):
        if not (np.isfinite(trips.xy).all() and np.isfinite(trips.time_s).all()):
            raise InputError("Some synthetic fixes have a NaN or infinite time or position.")


def _measure_fidelity_with_baseline(
    real: Fleet, is_comparable: Bools, held_out: Trips, synthetic: Trips
) -> tuple[Fidelity, Fidelity]:
    training_rows = np.flatnonzero(~real.held_out & is_comparable)
    trip_count = min(len(training_rows), len(synthetic), MAX_TRIP_COUNT)
    synthetic_sample = synthetic.take(subsample_indices(len(synthetic), trip_count))
    training_sample = real.trips.take(
        training_rows[subsample_indices(len(training_rows), trip_count)]
    )
    return (
        measure_fidelity(held_out, synthetic_sample, real.feed.timezone),
        measure_fidelity(held_out, training_sample, real.feed.timezone),
    )
