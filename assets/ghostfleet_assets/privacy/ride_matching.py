"""Matches the input's rides with the ledger's fingerprints, and with each other."""

from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass, field

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools, Ints
from ghostfleet_assets.core.calendar import DAY_S, get_day_at, get_midnight_s, to_day, to_local_s
from ghostfleet_assets.core.position_hashes import CopyIndex
from ghostfleet_assets.privacy.fingerprints import FingerprintedDay, RideFingerprints, RideIntervals
from ghostfleet_resources.errors import LedgerError, StorageError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import Spend


@dataclass
class LedgerMatches:
    """What a ledger holds about the input's rides, which are given as indices.

    Attributes:
        rides: By spend id, the rides that it charged.
        copied_rides: By spend id, those of them that it recognizes by their positions.
        overnight_rides: By spend id, those of them that end a ride of an earlier day.
        vehicle_day_rides: By spend id, the rides whose vehicle-day it charged.
        redated_keys: By day, the keys of charged rides that the input now has on that day, at
            another time. Their recorded time was wrong, so it no longer identifies a ride.
        known_vehicles: The hashes of the vehicles of all charged rides.
        max_daily_ride_count: The most rides that one spend charged on one day.
    """

    rides: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    copied_rides: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    overnight_rides: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    vehicle_day_rides: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    redated_keys: dict[int, list[int]] = field(default_factory=dict)
    known_vehicles: set[int] = field(default_factory=set)
    max_daily_ride_count: int = 0


class InputRides:
    """The rides of some partitions, numbered consecutively.

    Attributes:
        offsets: The rides of the ith partition are `offsets[i]:offsets[i + 1]`.
        days: Per ride, the day of its partition.
    """

    def __init__(self, partitions: Mapping[int, FingerprintedDay]) -> None:
        self._partitions = list(partitions.values())
        self.offsets = ragged.sizes_to_offsets(
            np.array([len(p.intervals) for p in self._partitions])
        )
        self.days = np.repeat(list(partitions), np.diff(self.offsets))
        self.intervals = RideIntervals.concatenate([p.intervals for p in self._partitions])
        self.gaps = RideIntervals.concatenate([p.gaps for p in self._partitions])
        self.fix_counts = np.concatenate([p.fix_counts for p in self._partitions])
        self._copy_index = CopyIndex([p.windows for p in self._partitions])

    def __len__(self) -> int:
        return len(self.days)

    def find_copies(self) -> Ints:
        """Return the pairs of rides with the same positions, shape `(2, n)`."""
        pairs = []
        for partition, first_ride in zip(self._partitions, self.offsets, strict=False):
            rides, copies = self._copy_index.find_copies(partition.windows.stored)
            pairs.append(np.vstack([rides, first_ride + copies]))
        return np.hstack(pairs)

    def mask_overnight_fragments(self, timezone: str, max_step_s: float) -> Bools:
        """Mask the rides that are occupied from their vehicle's first fix, just after midnight.

        Each is the end of a ride whose start is in a file that is missing. It waits for that file,
        because it belongs to the previous day's unit. With trip ids, this cannot be observed.
        """
        rides = self.intervals
        is_after_midnight = to_local_s(rides.start_s, timezone) % DAY_S < max_step_s
        is_fragment: Bools = rides.open_ends[:, 0] & (rides.mark == 1) & is_after_midnight
        return is_fragment

    def match_ledger(
        self, ledger: Ledger, input_partitions: Container[str], max_gap_s: float
    ) -> LedgerMatches:
        """Match by position, and then by vehicle and time, loading one ledger row at a time.

        Args:
            ledger: The ledger.
            input_partitions: The names of all the input's partitions, settled ones included.
            max_gap_s: The longest gap within one ride.
        """
        matches, days_by_spend = LedgerMatches(), ledger.list_charged_partitions()
        redated_keys: list[int] = []
        concurrent: list[tuple[Spend, int, RideIntervals, RideIntervals]] = []
        for spend in ledger.list_spends():
            matches.rides[spend.id] = np.flatnonzero(self._mask_version_1_rides(spend)).tolist()
            for day, name in days_by_spend.get(spend.id, {}).items():
                charged = load_fingerprints(ledger, spend.id, day)
                self._match_positions(spend, charged, matches, is_present=name in input_partitions)
                redated_keys += charged.redated_keys.tolist()
                matches.known_vehicles.update(np.unique(charged.intervals.vehicle_hash).tolist())
                ride_count = len(charged.intervals)
                matches.max_daily_ride_count = max(matches.max_daily_ride_count, ride_count)
                if self._mask_near_day(day).any():
                    concurrent.append((spend, day, charged.intervals, charged.gaps))
        redated_keys += [key for keys in matches.redated_keys.values() for key in keys]
        for spend, day, intervals, gaps in concurrent:
            is_redated = np.isin(intervals.keys, np.array(redated_keys, dtype=np.uint64))
            self._match_intervals(spend, day, intervals.take(~is_redated), gaps, max_gap_s, matches)
        return matches

    def _match_positions(
        self, spend: Spend, charged: RideFingerprints, matches: LedgerMatches, *, is_present: bool
    ) -> None:
        rides, charged_rides = self._copy_index.find_copies(charged.positions)
        matches.rides[spend.id] += rides.tolist()
        matches.copied_rides[spend.id] += rides.tolist()
        if is_present:  # The charged rides have not moved; these are copies beside them.
            return
        is_same_time = self.intervals.take(rides).mask_overlaps(
            charged.intervals.take(charged_rides)
        )
        is_redated = ~np.isin(charged_rides, charged_rides[is_same_time])
        keys = charged.intervals.keys[charged_rides[is_redated]]
        for day, key in zip(self.days[rides[is_redated]].tolist(), keys.tolist(), strict=True):
            matches.redated_keys.setdefault(day, []).append(key)

    def _match_intervals(
        self,
        spend: Spend,
        day: int,
        charged: RideIntervals,
        gaps: RideIntervals,
        max_gap_s: float,
        matches: LedgerMatches,
    ) -> None:
        nearby = np.flatnonzero(self._mask_near_day(day))
        nearby_intervals = self.intervals.take(nearby)
        rides, charged_rides = nearby_intervals.pair_by_vehicle(charged)
        first, second = nearby_intervals.take(rides), charged.take(charged_rides)
        overlaps = first.mask_overlaps(second, max_gap_s)
        if spend.basis.unit == "trip":  # A wider unit may have pooled rides.
            overlaps |= first.mask_concurrent(second, RideIntervals.concatenate([self.gaps, gaps]))
        overlaps &= ~nearby_intervals.mask_within_gaps(gaps)[rides]
        rides = nearby[rides]
        matches.rides[spend.id] += rides[overlaps].tolist()
        is_later = (self.days[rides] > day) & (
            self.intervals.start_s[rides] > charged.start_s[charged_rides]
        )
        matches.overnight_rides[spend.id] += rides[overlaps & is_later].tolist()
        if spend.basis.unit == "vehicle_day":
            matches.vehicle_day_rides[spend.id] += np.unique(
                rides[self.days[rides] == day]
            ).tolist()

    def _mask_near_day(self, day: int) -> Bools:
        """Mask the rides that could overlap one that starts on `day`, in any time zone."""
        is_near: Bools = abs(self.days - day) <= 2
        return is_near

    def _mask_version_1_rides(self, spend: Spend) -> Bools:
        if spend.format_version > 1:
            return np.zeros(len(self), dtype=bool)
        days, timezone = get_version_1_days(spend), spend.basis.timezone
        start_s, end_s = (get_midnight_s(day, timezone) for day in (days.start, days.stop))
        return (start_s <= self.intervals.start_s) & (self.intervals.start_s < end_s)


def get_spend_days(spend: Spend) -> range:
    """Return the local days from a spend's first ride to its last. They are exact, and private."""
    bounds = (spend.start, spend.end)
    return range(*(get_day_at(time.timestamp(), spend.basis.timezone) for time in bounds))


def get_version_1_days(spend: Spend) -> range:
    """Return the days whose every unit a version 1 spend charged.

    Wrong clocks could extend its interval past the day on which it was made. No real ride of
    those days existed yet, and the misdated ones are recognized by their fingerprints.
    """
    days = get_spend_days(spend)
    return range(days.start, min(days.stop, to_day(spend.reservation_date) + 1))


def load_fingerprints(ledger: Ledger, spend_id: str, day: int) -> RideFingerprints:
    """Read the fingerprints of the rides that a spend charged on `day`."""
    try:
        return RideFingerprints.from_bytes(ledger.get_fingerprints(spend_id, day))
    except StorageError as error:
        raise LedgerError(
            f"{ledger.name}: the fingerprints of spend {spend_id} are damaged. Restore the ledger "
            "from a backup; without them its rides could be charged again."
        ) from error
