"""Ride fingerprints: what the ledger stores so that it recognizes a charged ride again.

A ride has two independent identities. Its position hashes survive other dates, ids and files. Its
vehicle and time interval survive other positions, such as after `gps.crs` is corrected. Both are
keyed, and both are private data.
"""

import hashlib
import hmac
import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Self

import numpy as np

from ghostfleet_assets.core.arrays import Bools, Floats, Ints, StoredKey, load_arrays, save_arrays
from ghostfleet_assets.core.fleet import TripPartition
from ghostfleet_assets.core.groups import expand_ranges
from ghostfleet_assets.core.position_hashes import HashedWindows, PositionHashes
from ghostfleet_assets.core.trips import Trips


@dataclass(frozen=True)
class RideIntervals:
    """Who drove each ride, and when. The arrays are per ride; see `Rides`."""

    vehicle_hash: Annotated[Ints, StoredKey("vehicle_hash")]
    mark: Annotated[Ints, StoredKey("mark")]
    start_s: Annotated[Floats, StoredKey("start_s")]
    end_s: Annotated[Floats, StoredKey("end_s")]
    open_ends: Annotated[Bools, StoredKey("open_ends")]

    def __len__(self) -> int:
        return len(self.start_s)

    @property
    def keys(self) -> Ints:
        """A 64-bit key of each ride's vehicle and start."""
        return self.vehicle_hash ^ self.start_s.view(np.uint64)

    def take(self, rides: Ints | Bools) -> RideIntervals:
        """Select rides by index or mask."""
        return RideIntervals(*(array[rides] for array in vars(self).values()))

    @staticmethod
    def concatenate(chunks: Sequence[RideIntervals]) -> RideIntervals:
        """Join chunks in order."""
        arrays = zip(*(vars(chunk).values() for chunk in chunks), strict=True)
        return RideIntervals(*map(np.concatenate, arrays))

    def pair_by_vehicle(self, other: RideIntervals) -> tuple[Ints, Ints]:
        """Return the indices, here and in `other`, of every two rides of one vehicle."""
        order = np.argsort(other.vehicle_hash)
        rides, matches = expand_ranges(
            np.searchsorted(other.vehicle_hash[order], self.vehicle_hash, "left"),
            np.searchsorted(other.vehicle_hash[order], self.vehicle_hash, "right"),
        )
        return rides, order[matches]

    def mask_overlaps(self, other: RideIntervals, max_gap_s: float = 0) -> Bools:
        """Mask the rides that overlap the corresponding rides of `other` in time.

        Rides with different trip ids may be concurrent, so they must also share a start or an end.
        Rides also overlap if the segmenter would have joined them, had it been given both: they
        have the same mark, and their facing ends are open and at most `max_gap_s` apart.
        """
        gap_s = np.maximum(self.start_s - other.end_s, other.start_s - self.end_s)
        is_open = np.where(
            self.start_s < other.start_s,
            self.open_ends[:, 1] & other.open_ends[:, 0],
            self.open_ends[:, 0] & other.open_ends[:, 1],
        )
        has_same_mark = self.mark == other.mark
        has_same_end = (abs(self.start_s - other.start_s) < 1) | (abs(self.end_s - other.end_s) < 1)
        is_joined = is_open & has_same_mark & (gap_s <= max_gap_s)
        overlaps: Bools = ((gap_s < 0) & (has_same_mark | has_same_end)) | is_joined
        return overlaps

    def mask_concurrent(self, other: RideIntervals, gaps: RideIntervals) -> Bools:
        """Mask the pairs of rides that overlap for more than half of the shorter one.

        A ride that lies in one of the other's `gaps`, as when a trip id is reused, does not count.
        """
        overlap_s = np.minimum(self.end_s, other.end_s) - np.maximum(self.start_s, other.start_s)
        shorter_s = np.minimum(self.end_s - self.start_s, other.end_s - other.start_s)
        is_concurrent: Bools = 2 * overlap_s > shorter_s
        candidates = np.flatnonzero(is_concurrent)
        for inner, outer in ((self, other), (other, self)):
            rides, gap_indices = inner.take(candidates)._pair_with_enclosing_gaps(gaps)
            pairs = candidates[rides]
            is_concurrent[pairs[gaps.mark[gap_indices] == outer.mark[pairs]]] = False
        return is_concurrent

    def find_concurrent_pairs(self, gaps: RideIntervals) -> Ints:
        """Return the pairs of concurrent rides of one vehicle, shape `(2, n)`."""
        # Each vehicle gets its own range of one time axis, so that one search serves all.
        vehicles = np.unique(self.vehicle_hash, return_inverse=True)[1]
        shift_s = vehicles * (self.end_s.max(initial=0) + 1)
        order = np.argsort(self.start_s + shift_s)
        start_s, end_s = (self.start_s + shift_s)[order], (self.end_s + shift_s)[order]
        next_rides = np.arange(1, len(self) + 1)
        stops = np.maximum(np.searchsorted(start_s, end_s), next_rides)
        pairs = order[np.vstack(expand_ranges(next_rides, stops))]
        is_concurrent = self.take(pairs[0]).mask_concurrent(self.take(pairs[1]), gaps)
        concurrent_pairs: Ints = pairs[:, is_concurrent]
        return concurrent_pairs

    def mask_within_gaps(self, gaps: RideIntervals) -> Bools:
        """Mask the rides that lie in one of their vehicle's `gaps`, with a vacant fix at each end.

        Such a ride is no part of the ride around it, which was joined across missing rows.
        """
        rides, _ = self._pair_with_enclosing_gaps(gaps)
        return np.isin(np.arange(len(self)), rides) & ~self.open_ends.any(axis=1)

    def _pair_with_enclosing_gaps(self, gaps: RideIntervals) -> tuple[Ints, Ints]:
        rides, gap_indices = self.pair_by_vehicle(gaps)
        is_within = (gaps.start_s[gap_indices] <= self.start_s[rides]) & (
            self.end_s[rides] <= gaps.end_s[gap_indices]
        )
        return rides[is_within], gap_indices[is_within]


@dataclass(frozen=True)
class RideFingerprints:
    """One row of the ledger's `charged_rides`: the rides that a spend charged on one day."""

    intervals: Annotated[RideIntervals, StoredKey("intervals")]
    positions: Annotated[PositionHashes, StoredKey("positions")]
    gaps: Annotated[RideIntervals, StoredKey("gaps")]
    """The parts of `intervals` that are in no trip, such as the period of a missing file."""
    training_rows: Annotated[Ints, StoredKey("training_rows")] = field(
        default_factory=lambda: np.empty(0, np.int32)
    )
    """The trips that the mechanisms read, as rows of the spend's matched partition."""
    redated_keys: Annotated[Ints, StoredKey("redated_keys")] = field(
        default_factory=lambda: np.empty(0, np.uint64)
    )
    """The `RideIntervals.keys` of earlier spends' rides that had moved to this day's partition."""
    read_rows: Annotated[Ints, StoredKey("read_rows")] = field(
        default_factory=lambda: np.empty(0, np.int32)
    )
    """The trips of all rides that the totals count, as rows of the projected partition."""

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Deserialize, or raise `StorageError`."""
        return load_arrays(cls, io.BytesIO(content))

    def to_bytes(self) -> bytes:
        """Serialize for the ledger."""
        save_arrays(self, buffer := io.BytesIO())
        return buffer.getvalue()


@dataclass(frozen=True)
class FingerprintedDay:
    """The fingerprints of every ride in a partition of projected trips.

    Attributes:
        ride_indices: Per trip, its ride.
        fix_counts: Per ride, the number of fixes in its trips.
        gaps: See `RideFingerprints`.
        gap_rides: Per gap, its ride.
    """

    intervals: RideIntervals
    windows: HashedWindows
    ride_indices: Ints
    fix_counts: Floats
    gaps: RideIntervals
    gap_rides: Ints

    @classmethod
    def from_partition(cls, partition: TripPartition, crs: str, ledger_key: bytes) -> Self:
        """Fingerprint a partition whose coordinates are in `crs`."""
        first_trips, ride_indices = np.unique(partition.ride, return_inverse=True)
        rides = partition.rides.take(first_trips)
        intervals = RideIntervals(
            hash_vehicle_ids(partition.vehicle_ids, ledger_key)[partition.vehicle[first_trips]],
            rides.mark,
            rides.start_s,
            rides.end_s,
            rides.open_ends,
        )
        windows = HashedWindows.from_trips(partition.trips, ride_indices, crs, ledger_key)
        fix_counts = np.bincount(ride_indices, partition.sizes)
        gaps, gap_rides = _find_gaps(intervals, partition.trips, ride_indices)
        return cls(intervals, windows, ride_indices, fix_counts, gaps, gap_rides)

    def select_rides(self, is_selected: Bools) -> RideFingerprints:
        """Return the stored form of the masked rides."""
        return RideFingerprints(
            self.intervals.take(is_selected),
            self.windows.stored.take(is_selected),
            self.gaps.take(is_selected[self.gap_rides]),
        )


def _find_gaps(
    intervals: RideIntervals, trips: Trips, ride_indices: Ints
) -> tuple[RideIntervals, Ints]:
    """Return the periods of rides before, between and after their trips, and each one's ride."""
    rides = np.concatenate([np.arange(len(intervals)), ride_indices])
    start_s = np.concatenate([intervals.start_s, trips.end_s])
    end_s = np.concatenate([intervals.end_s, trips.start_s])
    start_s, end_s = start_s[np.lexsort((start_s, rides))], end_s[np.lexsort((end_s, rides))]
    is_gap = start_s < end_s
    gap_rides = np.sort(rides)[is_gap]
    gaps = replace(intervals.take(gap_rides), start_s=start_s[is_gap], end_s=end_s[is_gap])
    return gaps, gap_rides


def hash_vehicle_ids(vehicle_ids: list[str], ledger_key: bytes) -> Ints:
    """Return a 64-bit keyed hash of each id, independent of the holdout split's."""
    key = hashlib.sha256(ledger_key + b"vehicle").digest()
    digests = (hmac.digest(key, vehicle_id.encode(), "sha256")[:8] for vehicle_id in vehicle_ids)
    return np.frombuffer(b"".join(digests), dtype="<u8")
