"""Matches rides, and keeps the longest matched segment of each."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Self

import numpy as np

from ghostfleet_assets.core import calendar, ragged
from ghostfleet_assets.core.arrays import Bools, Ints
from ghostfleet_assets.core.groups import mask_group_maxima
from ghostfleet_assets.core.matched_fleet import SourceTrips
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.ride_outcomes import RideOutcome
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.core.trip_limits import is_within_limits
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.matching.boundary import MapBoundary
from ghostfleet_assets.matching.external_ends import extend_to_stations
from ghostfleet_assets.matching.matcher import Matcher
from ghostfleet_resources.errors import InputError
from ghostfleet_resources.settings.inputs import TripSettings
from ghostfleet_resources.settings.root import Settings

MATCH_STATUSES = (
    "off_the_map",
    "too_little_on_the_map",
    "far_from_roads",
    "no_drivable_route",
    "on_a_later_day",
    "shorter_part_of_ride",
    "kept",
)
"""A trip's status is the last that any of its segments reached. The last three did match."""

_MIN_MATCH_RATE = 0.05
_FIXES_PER_CHUNK = 30_000


@dataclass(frozen=True)
class MatchedRides:
    """The result of matching some trips.

    Attributes:
        routed: One trip per matched ride, in the order of the input.
        trip_indices: Per routed trip, the input trip of which it is a part.
        statuses: Per input trip, its index into `MATCH_STATUSES`.
        sources: Per input trip, its ride's outcome and its matched length.
    """

    routed: RoutedTrips
    trip_indices: Ints
    statuses: Ints
    sources: SourceTrips

    @property
    def status_counts(self) -> Counter[str]:
        """The number of input trips with each status."""
        counts = np.bincount(self.statuses, minlength=len(MATCH_STATUSES)).tolist()
        return Counter(dict(zip(MATCH_STATUSES, counts, strict=True)))

    @staticmethod
    def concatenate(chunks: Sequence[MatchedRides]) -> MatchedRides:
        """Join the results of consecutive ranges of the same input."""
        columns = zip(*(vars(chunk.sources).values() for chunk in chunks), strict=True)
        return MatchedRides(
            RoutedTrips.concatenate([chunk.routed for chunk in chunks]),
            np.concatenate([chunk.trip_indices for chunk in chunks]),
            np.concatenate([chunk.statuses for chunk in chunks]),
            SourceTrips(*map(np.concatenate, columns)),
        )


@dataclass(frozen=True)
class RideMatcher:
    """Matches trips in chunks of whole vehicles, on the threads of `pool`."""

    matcher: Matcher
    boundary: MapBoundary
    limits: TripSettings
    timezone: str
    pool: Executor

    @classmethod
    def build(cls, network: RoadNetwork, settings: Settings, timezone: str, pool: Executor) -> Self:
        """Build the indexes of `network`."""
        matcher = Matcher.build(network, settings.matching, settings.trips)
        boundary = MapBoundary.build(network, settings.matching)
        return cls(matcher, boundary, settings.trips, timezone, pool)

    def match_rides(self, trips: Trips, ride: Ints) -> MatchedRides:
        """Match `trips`, which must be sorted by vehicle and time. `ride` gives each one's ride."""
        first_trips = np.flatnonzero(np.diff(trips.vehicle, prepend=-1))
        starts = first_trips[:: 1 + _FIXES_PER_CHUNK * len(first_trips) // len(trips.time_s)]
        chunks = np.split(np.arange(len(trips)), starts[1:])
        results = self.pool.map(lambda rows: self._match_rows(trips, ride, rows), chunks)
        return MatchedRides.concatenate(list(results))

    def _match_rows(self, trips: Trips, ride: Ints, rows: Ints) -> MatchedRides:
        """Match a range of trips that consists of whole rides."""
        # With trip ids, the trips of a vehicle's rides may interleave.
        rows, limits = rows[np.argsort(ride[rows], kind="stable")], self.limits
        trips = trips.take(rows)
        _, first_trips, ride = np.unique(ride[rows], return_index=True, return_inverse=True)
        segments = self.matcher.match(trips)
        is_beyond = np.ones(len(trips.xy), dtype=bool)
        is_beyond[segments.fix_indices] = False
        is_beyond[is_beyond] = self.boundary.mask_beyond(trips.xy[is_beyond])
        routed = extend_to_stations(trips, ride, is_beyond, segments, self.boundary, limits)
        matched, trip = routed.trips, segments.trip_indices

        distance_m = routed.along_m[matched.offsets[1:] - 1] - routed.along_m[matched.offsets[:-1]]
        # A parked vehicle's noise can sum to a trip's length, but not to half of it along the road.
        is_drivable = is_within_limits(matched, limits) & (distance_m >= limits.min_length_m / 2)
        # A ride belongs to one vehicle-day, that on which it starts.
        ride_day = calendar.get_local_day(trips.start_s[first_trips], self.timezone)[ride[trip]]
        is_on_ride_day = is_drivable & (
            calendar.get_local_day(matched.start_s, self.timezone) == ride_day
        )
        is_kept = mask_group_maxima(ride[trip], distance_m, is_candidate=is_on_ride_day)

        on_map_sizes = ragged.sum_rows(trips.offsets, ~is_beyond).astype(np.int32)
        matched_sizes = ragged.sum_groups(trip, np.diff(segments.offsets), len(trips))
        is_marginal = (on_map_sizes < trips.sizes) & (on_map_sizes <= limits.min_fixes)
        statuses = np.zeros(len(trips), np.int8)
        reached_trips: tuple[Bools | Ints, ...] = (
            on_map_sizes > 0,
            ~is_marginal,
            ~is_marginal & (matched_sizes >= limits.min_fixes),
            *(trip[is_reached] for is_reached in (is_drivable, is_on_ride_day, is_kept)),
        )
        for status, reached in enumerate(reached_trips, start=1):
            statuses[reached] = status

        outcomes = np.full(len(first_trips), RideOutcome.OFF_MAP, np.int8)
        outcomes[ride[on_map_sizes > 0]] = RideOutcome.UNMATCHED
        outcomes[ride[trip[is_kept]]] = np.where(
            routed.external_ends[is_kept].any(axis=1), RideOutcome.EXTERNAL, RideOutcome.ON_MAP
        )
        kept, order = np.flatnonzero(is_kept), np.argsort(rows)
        kept = kept[np.argsort(rows[trip[kept]])]
        sources = SourceTrips(
            outcome=outcomes[ride[order]],
            is_first=(np.diff(ride, prepend=-1) > 0)[order],
            on_map_sizes=on_map_sizes[order],
            length_m=trips.length_m[order],
            kept_length_m=ragged.sum_groups(trip[kept], matched.length_m[kept], len(trips))[order],
        )
        return MatchedRides(routed.take(kept), rows[trip[kept]], statuses[order], sources)


def compute_match_rate(counts: Counter[str]) -> float:
    """Compute the fraction of the trips on the map that matched, from their counts by status."""
    matched_count = sum(counts[status] for status in MATCH_STATUSES[-3:])
    unmatched_count = counts["far_from_roads"] + counts["no_drivable_route"]
    return matched_count / max(matched_count + unmatched_count, 1)


def require_min_match_rate(counts: Counter[str]) -> None:
    """Raise `InputError` if almost no trip follows the map."""
    if (match_rate := compute_match_rate(counts)) < _MIN_MATCH_RATE:
        raise InputError(
            f"Only {match_rate:.1%} of the trips on the map follow its roads, and "
            f"{counts['off_the_map']:,} of all {counts.total():,} are off the map. "
            "Check that roads.source is a map of where this fleet drives, with all its streets, "
            "and that the GPS is in WGS 84. For very noisy GPS, raise matching.radius_m."
        )
