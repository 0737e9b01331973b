"""Detects route copies: synthetic trips that match training trips more often than held-out ones.

No model saw the held-out vehicles, so their hit rate is the rate under the null hypothesis.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.fleet import Fleet
from ghostfleet_assets.core.matched_fleet import MatchedFleet
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.gates.membership.descriptors import (
    DescriptorIndex,
    compute_fix_descriptors,
    compute_route_descriptors,
)


class HitCriterion(NamedTuple):
    """When a synthetic trip counts as a hit on a real trip: a nearest-neighbor ratio test.

    Attributes:
        max_distance_m: The maximum descriptor distance to the real trip.
        min_distance_ratio: Every other vehicle's trips must be more than this many times as far.
        excess_threshold: The smallest `HitTestResult.excess` that fails.
    """

    max_distance_m: int
    min_distance_ratio: int
    excess_threshold: float


# The ratio excludes popular routes. A larger ratio removes chance hits faster than copies.
HIT_CRITERIA = (
    HitCriterion(10, 2, 0.001),
    HitCriterion(25, 2, 0.002),
    HitCriterion(50, 2, 0.004),
    HitCriterion(50, 4, 0.002),
    HitCriterion(25, 8, 0.001),
)
Z_THRESHOLD = 3.72
_MIN_CONCENTRATION_THRESHOLD = 20
_CONCENTRATION_RATIO = 4


@dataclass(frozen=True)
class HitTestResult:
    """The comparison of training and held-out hits under one criterion.

    Attributes:
        representation: What the descriptors were computed from: "fixes" or "roads".
        criterion: The definition of a hit.
        training_rate: The fraction of training trips with at least one hit.
        held_out_rate: The fraction of held-out trips with at least one hit.
        z_score: The difference between training and held-out vehicles, in standard errors.
        excess: Training trips hit beyond the held-out rate, as a fraction of the synthetic trips.
        top_vehicle_hit_count: All hits on the training vehicle that has the most relative to its
            concentration threshold.
        top_vehicle_threshold: That vehicle's concentration threshold.
    """

    representation: str
    criterion: HitCriterion
    training_rate: float
    held_out_rate: float
    z_score: float
    excess: float
    top_vehicle_hit_count: int
    top_vehicle_threshold: float

    @property
    def has_route_copies(self) -> bool:
        """Whether the excess is both significant and at least the criterion's threshold."""
        return self.z_score > Z_THRESHOLD and self.excess >= self.criterion.excess_threshold

    @property
    def is_concentrated(self) -> bool:
        """Whether one training vehicle has more hits than its threshold."""
        return self.top_vehicle_hit_count > self.top_vehicle_threshold

    @property
    def failed(self) -> bool:
        """Whether either finding vetoes the sample."""
        return self.has_route_copies or self.is_concentrated


class TripMatches(NamedTuple):
    """Nearest real trips. Each array has shape `(synthetic_trip_count,)`.

    Attributes:
        trip: The index of the nearest real trip, or -1 if none is in range.
        distance_m: The distance to it.
        second_nearest_m: The distance to the nearest trip of any other vehicle; infinite if it is
            too far to affect any criterion.
    """

    trip: Ints
    distance_m: Floats
    second_nearest_m: Floats

    def select_hits(self, criterion: HitCriterion) -> Ints:
        """Return the real trip's index for each hit, with repeats."""
        is_near = self.distance_m <= criterion.max_distance_m
        is_unambiguous = self.second_nearest_m > criterion.min_distance_ratio * self.distance_m
        return self.trip[is_near & is_unambiguous]


class RouteCopyDetector:
    """An index of the real trips in one representation. Its arguments have one row per trip.

    Attributes:
        is_vehicle_held_out: Shape `(vehicle_count,)`, in order of vehicle id.
    """

    def __init__(
        self, representation: str, descriptors: Floats, vehicle: Ints, is_held_out: Bools
    ) -> None:
        _, first_trips, self._vehicle = np.unique(vehicle, return_index=True, return_inverse=True)
        self._representation = representation
        self._index = DescriptorIndex(descriptors, self._vehicle)
        self._trip_counts = np.bincount(self._vehicle)
        self.is_vehicle_held_out = is_held_out[first_trips]

    @classmethod
    def from_fixes(cls, real: Fleet) -> Self:
        """Index the polylines through the real fixes."""
        return cls("fixes", compute_fix_descriptors(real.trips), real.trips.vehicle, real.held_out)

    @classmethod
    def from_routes(cls, real: MatchedFleet, network: RoadNetwork) -> Self:
        """Index the map-matched real routes."""
        trips = real.routed.trips
        descriptors = compute_route_descriptors(trips, real.routed.routes, network)
        return cls("roads", descriptors, trips.vehicle, real.held_out)

    def find_matches(self, descriptors: Floats) -> TripMatches:
        """Find the nearest real trips to synthetic `descriptors` of the same representation."""
        search_radius_m = max(criterion.max_distance_m for criterion in HIT_CRITERIA)
        trip, distance_m = self._index.find_nearest(descriptors, search_radius_m)
        is_matched, second_nearest_m = trip >= 0, np.full(len(trip), np.inf)
        matched_m = distance_m[is_matched]
        applicable_ratios = [
            criterion.min_distance_ratio * (matched_m <= criterion.max_distance_m)
            for criterion in HIT_CRITERIA
        ]
        second_nearest_m[is_matched] = self._index.find_nearest(
            descriptors[is_matched],
            np.max(applicable_ratios, axis=0) * matched_m,
            excluded_vehicle=self._vehicle[trip[is_matched]],
        ).distance_m
        return TripMatches(trip, distance_m, second_nearest_m)

    def run_hit_tests(self, matches: TripMatches) -> tuple[HitTestResult, ...]:
        """Return one result per criterion. Requires both training and held-out trips."""
        return tuple(self._run_hit_test(matches, criterion) for criterion in HIT_CRITERIA)

    def _run_hit_test(self, matches: TripMatches, criterion: HitCriterion) -> HitTestResult:
        trip_counts, is_held_out = self._trip_counts, self.is_vehicle_held_out
        hits = matches.select_hits(criterion)
        hit_counts = np.bincount(self._vehicle[hits], minlength=len(trip_counts))
        distinct_counts = np.bincount(self._vehicle[np.unique(hits)], minlength=len(trip_counts))
        training_rate, held_out_rate = (
            distinct_counts[split].sum() / trip_counts[split].sum()
            for split in (~is_held_out, is_held_out)
        )
        excess_count = (training_rate - held_out_rate) * trip_counts[~is_held_out].sum()
        thresholds = _compute_concentration_thresholds(hit_counts, trip_counts, is_held_out)
        top_vehicle = np.argmax(np.where(is_held_out, -1, hit_counts / thresholds))
        return HitTestResult(
            self._representation,
            criterion,
            training_rate=float(training_rate),
            held_out_rate=float(held_out_rate),
            z_score=_compute_z_score(distinct_counts, trip_counts, is_held_out),
            excess=float(excess_count / max(len(matches.trip), 1)),
            top_vehicle_hit_count=int(hit_counts[top_vehicle]),
            top_vehicle_threshold=float(thresholds[top_vehicle]),
        )


def _compute_z_score(hit_counts: Ints, trip_counts: Ints, is_held_out: Bools) -> float:
    """Compare training with held-out vehicles, by hits minus those expected for their trips."""
    residuals = hit_counts - trip_counts * hit_counts.sum() / trip_counts.sum()
    difference = residuals[~is_held_out].mean() - residuals[is_held_out].mean()
    standard_error = residuals.std(ddof=1) * np.sqrt(
        1 / is_held_out.sum() + 1 / (~is_held_out).sum()
    )
    return float(difference / standard_error) if standard_error > 1e-9 else 0.0


def _compute_concentration_thresholds(
    hit_counts: Ints, trip_counts: Ints, is_held_out: Bools
) -> Floats:
    """Return each vehicle's maximum hits, scaled up if it has more trips than any held-out one."""
    trip_ratio = np.maximum(trip_counts / trip_counts[is_held_out].max(), 1)
    base = max(_CONCENTRATION_RATIO * hit_counts[is_held_out].max(), _MIN_CONCENTRATION_THRESHOLD)
    thresholds: Floats = base * trip_ratio
    return thresholds
