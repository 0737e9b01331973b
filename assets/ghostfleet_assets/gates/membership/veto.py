"""The membership veto: combines the tests of whether synthetic trips copy real ones.

It checks the implementation. The privacy guarantee itself rests on the privacy accounting.
"""

from dataclasses import dataclass

import numpy as np

from ghostfleet_assets.core.arrays import Bools
from ghostfleet_assets.core.matched_fleet import MatchedFleet
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.gates.membership.descriptors import (
    compute_fix_descriptors,
    compute_route_descriptors,
)
from ghostfleet_assets.gates.membership.empty_legs import LEG_REPRESENTATION, compare_legs
from ghostfleet_assets.gates.membership.polyline_copies import (
    compute_polyline_threshold,
    score_polyline_copies,
)
from ghostfleet_assets.gates.membership.route_copies import HitTestResult, RouteCopyDetector
from ghostfleet_assets.gates.membership.subsequence_copies import (
    compute_subsequence_threshold,
    score_subsequence_copies,
)
from ghostfleet_assets.gates.membership.synthetic_routes import SyntheticRoutes, SyntheticTrips
from ghostfleet_assets.gates.minimum_data import list_unmet_requirements
from ghostfleet_assets.gates.reference import RealReference
from ghostfleet_assets.gates.verdict import MEMBERSHIP_VETO, CheckStatus, MetricValue, Verdict

MIN_SYNTHETIC_TRIPS = 1_000
"""With fewer synthetic trips, the smallest failing excess would be less than one trip."""


@dataclass(frozen=True)
class MembershipResult:
    """The results of the membership tests.

    Attributes:
        trip_count: The number of synthetic rides tested.
        subsequence_copy_count: The rides and empty legs that repeat consecutive real fixes.
        polyline_copy_count: The number of others that lie on a real trip's polyline.
        off_map_route_count: The number whose route is not in the road network; `None` if no
            routes were given.
        hit_tests: The route copy tests. Empty if a requirement is unmet.
        unmet_requirements: The minimum data that is missing for a decision.
        leg_count: The number of synthetic empty legs tested.
    """

    trip_count: int
    subsequence_copy_count: int
    polyline_copy_count: int
    off_map_route_count: int | None
    hit_tests: tuple[HitTestResult, ...]
    unmet_requirements: tuple[str, ...]
    leg_count: int = 0

    @property
    def has_leg_hit_tests(self) -> bool:
        """Whether enough real vehicles have vacant runs to test the legs for route copies."""
        return any(test.representation == LEG_REPRESENTATION for test in self.hit_tests)

    @property
    def raw_trace_copy(self) -> bool:
        """Whether any synthetic trip copies raw GPS, which retires the model."""
        return self.subsequence_copy_count + self.polyline_copy_count > 0

    @property
    def verdict(self) -> Verdict:
        """The verdict of `membership_veto`. A failure takes precedence over too little data."""
        if failure_reasons := self.list_failure_reasons():
            outcome, reason = CheckStatus.FAIL, " ".join(failure_reasons)
        elif self.unmet_requirements:
            outcome = CheckStatus.INSUFFICIENT_DATA
            reason = f"It needs {'; '.join(self.unmet_requirements)}."
        else:
            outcome = CheckStatus.PASS
            legs = f" and {self.leg_count:,} empty legs" if self.leg_count else ""
            reason = (
                f"None of {self.trip_count:,} synthetic trips{legs} copies a raw trace, and they "
                "do not match training trips significantly more often than held-out trips."
            )
            if self.leg_count and not self.has_leg_hit_tests:
                reason += " Too few real vehicles drive empty to test the legs for route copies."
        return Verdict(
            name=MEMBERSHIP_VETO, outcome=outcome, reason=reason, figures=self._build_metrics()
        )

    def list_failure_reasons(self) -> list[str]:
        """Return one sentence per failed test, each prefixed with the test's name and a colon."""
        reasons = []
        if self.subsequence_copy_count:
            reasons.append(
                "Raw traces: a sequence of real GPS fixes recurs in "
                f"{_format_trip_count(self.subsequence_copy_count)}."
            )
        if self.polyline_copy_count:
            reasons.append(
                "Raw traces: the polyline through a real trip's fixes is reproduced by "
                f"{_format_trip_count(self.polyline_copy_count)}."
            )
        if copy_tests := [test for test in self.hit_tests if test.has_route_copies]:
            test = max(copy_tests, key=lambda test: test.z_score)
            subject = "vacant runs" if test.representation == LEG_REPRESENTATION else "trips"
            reasons.append(
                f"Route copies: {test.training_rate:.2%} of training {subject} have a "
                f"near-identical synthetic trip, against {test.held_out_rate:.2%} of the held-out "
                f"ones, which no model saw (z = {test.z_score:.1f})."
            )
        if concentrated_tests := [test for test in self.hit_tests if test.is_concentrated]:
            test = concentrated_tests[0]
            reasons.append(
                f"Concentration: {_format_trip_count(test.top_vehicle_hit_count)} match one "
                f"training vehicle, and the limit is {test.top_vehicle_threshold:,.0f}."
            )
        if self.off_map_route_count:
            reasons.append(
                "Public roads: a road or turn that is not on the map is in the route of "
                f"{_format_trip_count(self.off_map_route_count)}."
            )
        return reasons

    def _build_metrics(self) -> dict[str, MetricValue]:
        """Return the verdict's metrics. The keys are stored in `verdicts.json`."""
        metrics: dict[str, MetricValue] = {
            "audited_trips": self.trip_count,
            "audited_empty_legs": self.leg_count,
            "copied_runs": self.subsequence_copy_count,
            "copied_polylines": self.polyline_copy_count,
            "off_map_routes": self.off_map_route_count,
        }
        for test in self.hit_tests:
            max_distance_m, min_distance_ratio, _ = test.criterion
            prefix = f"{test.representation}_{max_distance_m}m_{min_distance_ratio}x"
            metrics |= {
                f"{prefix}_z": test.z_score,
                f"{prefix}_excess": test.excess,
                f"{prefix}_top_hits": test.top_vehicle_hit_count,
                f"{prefix}_top_bar": test.top_vehicle_threshold,
            }
        return metrics


def detect_copies(
    reference: RealReference, synthetic: SyntheticTrips, routed: SyntheticRoutes
) -> MembershipResult:
    """Run all membership tests on `synthetic`, whose rides' routes are in `routed`.

    The raw-trace tests run even with too little data, because one copy is conclusive.
    """
    rides, legs, network = synthetic.rides, synthetic.empty_legs, reference.network
    unmet_requirements = _list_missing_data(reference.matched, len(rides))
    if not len(reference.rides.trips):
        return MembershipResult(len(rides), 0, 0, routed.off_map_count, (), unmet_requirements)

    is_subsequence_copy = _detect_subsequence_copies(reference, synthetic)
    leg_comparison = compare_legs(reference, legs)
    real_variants = reference.build_ride_variants()
    fix_detector = RouteCopyDetector.from_fixes(real_variants)
    fix_matches = fix_detector.find_matches(compute_fix_descriptors(rides))
    ride_scores = score_polyline_copies(real_variants.trips, rides, fix_matches.trip, network)
    is_polyline_copy = ~is_subsequence_copy & np.append(
        ride_scores >= compute_polyline_threshold(rides),
        leg_comparison.polyline_scores >= compute_polyline_threshold(legs),
    )

    hit_tests: tuple[HitTestResult, ...] = ()
    if not unmet_requirements:
        route_detector = RouteCopyDetector.from_routes(reference.matched, network)
        route_descriptors = compute_route_descriptors(routed.trips, routed.routes, network)
        route_matches = route_detector.find_matches(route_descriptors)
        hit_tests = fix_detector.run_hit_tests(fix_matches)
        hit_tests += route_detector.run_hit_tests(route_matches) + leg_comparison.hit_tests
    return MembershipResult(
        len(rides),
        subsequence_copy_count=int(is_subsequence_copy.sum()),
        polyline_copy_count=int(is_polyline_copy.sum()),
        off_map_route_count=routed.off_map_count,
        hit_tests=hit_tests,
        unmet_requirements=unmet_requirements,
        leg_count=len(legs),
    )


def _detect_subsequence_copies(reference: RealReference, synthetic: SyntheticTrips) -> Bools:
    """Mask the rides, and then the legs, that repeat real fixes, whether occupied or vacant."""
    real_rides, rides, legs = reference.rides.trips, synthetic.rides, synthetic.empty_legs
    real = (
        Trips.concatenate([real_rides, reference.vacant.trips]) if reference.vacant else real_rides
    )
    scores = score_subsequence_copies(real, Trips.concatenate([rides, legs]) if legs else rides)
    # A ride's threshold does not rise with the vacant runs, which would weaken its main test.
    thresholds = (
        compute_subsequence_threshold(real_rides, rides),
        compute_subsequence_threshold(real, legs),
    )
    is_copy: Bools = scores >= np.repeat(thresholds, [len(rides), len(legs)])
    return is_copy


def _list_missing_data(matched: MatchedFleet, synthetic_trip_count: int) -> tuple[str, ...]:
    vehicle, is_held_out = matched.routed.trips.vehicle, matched.held_out
    unmet_requirements = list_unmet_requirements(
        training_vehicle_count=len(np.unique(vehicle[~is_held_out])),
        held_out_vehicle_count=len(np.unique(vehicle[is_held_out])),
        held_out_trip_count=int(is_held_out.sum()),
    )
    if synthetic_trip_count < MIN_SYNTHETIC_TRIPS:
        unmet_requirements.append(
            f"at least {MIN_SYNTHETIC_TRIPS:,} synthetic trips, and has {synthetic_trip_count:,}"
        )
    return tuple(unmet_requirements)


def _format_trip_count(trip_count: int) -> str:
    return f"{trip_count:,} synthetic trip{'s' * (trip_count != 1)}"
