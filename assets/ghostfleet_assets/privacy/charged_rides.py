"""Decides which rides of the input are new, and which are charged already.

A ride is *charged* if it matches a fingerprint in the ledger, or starts in the interval of a
version 1 spend. Rides that are copies of each other are one unit, of which the longest is read.
Under `vehicle_day`, one charged ride makes its whole vehicle-day charged, and vehicle-days that
share a ride are one unit.

Copies apart, whether a unit is new depends only on that unit and on its own earlier charge.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ghostfleet_assets.core.arrays import Bools, Ints, load_arrays
from ghostfleet_assets.core.fleet import FleetMetadata, TripPartition
from ghostfleet_assets.core.groups import label_components, mask_group_maxima
from ghostfleet_assets.core.parallel import map_in_order
from ghostfleet_assets.privacy.fingerprints import FingerprintedDay, hash_vehicle_ids
from ghostfleet_assets.privacy.ride_matching import InputRides, LedgerMatches, get_version_1_days
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import ChargedPartition, Spend
from ghostfleet_resources.settings.generator import PrivacyUnit
from ghostfleet_resources.settings.inputs import TripSettings
from ghostfleet_resources.storage.artifact_store import Artifact


@dataclass(frozen=True)
class ClassifiedDay:
    """One partition's rides, compared with the ledger. The masks are per ride.

    Attributes:
        is_new: The rides of uncharged units, copies included. A spend records all of them.
        is_read: Those of them that a spend reads: one copy of each unit.
        is_forfeited: Rides that no spend can read although their positions are new: their vehicle
            has a charged ride at that time, or their vehicle-day is charged or is a shorter copy.
    """

    file: Path
    fingerprints: FingerprintedDay
    is_new: Bools
    is_read: Bools
    is_forfeited: Bools

    @property
    def is_trip_read(self) -> Bools:
        """Per trip of the partition, whether a spend reads its ride."""
        return self.is_read[self.fingerprints.ride_indices]


@dataclass(frozen=True)
class Classification:
    """The result of comparing some partitions with the ledger.

    Attributes:
        overlapping_spend_ids: The spends under other privacy settings that charged a new ride.
        concurrent_ride_count: Under `trip`, the new rides that count as copies only because their
            vehicle has another ride at that time.
    """

    days: dict[int, ClassifiedDay] = field(default_factory=dict)
    matches: LedgerMatches = field(default_factory=LedgerMatches)
    overlapping_spend_ids: tuple[str, ...] = ()
    concurrent_ride_count: int = 0

    def build_ledger_rows(self, training_rows: Mapping[int, Ints]) -> Iterator[ChargedPartition]:
        """Yield the rows that charge the new rides, given each day's rows to train on."""
        for day, classified in self.days.items():
            fingerprints = replace(
                classified.fingerprints.select_rides(classified.is_new),
                training_rows=training_rows[day].astype(np.int32),
                redated_keys=np.array(self.matches.redated_keys.get(day, []), dtype=np.uint64),
                read_rows=np.flatnonzero(classified.is_trip_read).astype(np.int32),
            )
            yield ChargedPartition(day, classified.file.name, fingerprints.to_bytes())


def list_settled_days(projected: Artifact, ledger: Ledger, spends: Iterable[Spend]) -> set[int]:
    """Return the days in which `spends` are known to have left no new ride.

    That holds if one of them read the identical partition, or is of version 1 and covers the day.
    A run need not fingerprint these days again.
    """
    charged_names, names = ledger.list_charged_partitions(), set(projected.record.parts)
    settled_days: set[int] = set()
    for spend in spends:
        if spend.format_version == 1:
            settled_days.update(get_version_1_days(spend))
        else:
            settled_days.update(d for d, name in charged_names[spend.id].items() if name in names)
    return settled_days


def fingerprint_file(file: Path, crs: str, ledger: Ledger) -> FingerprintedDay:
    """Fingerprint a partition of projected trips with the ledger's key."""
    return FingerprintedDay.from_partition(load_arrays(TripPartition, file), crs, ledger.split_key)


def classify_rides(
    files: Mapping[int, Path],
    projected: Artifact,
    crs: str,
    ledger: Ledger,
    charging_spends: Sequence[Spend],
    unit: PrivacyUnit,
    limits: TripSettings,
) -> Classification:
    """Find the new rides in partitions of projected trips.

    Args:
        files: The partitions by day, in order.
        projected: The artifact that has them.
        crs: Their projection.
        ledger: The ledger, after `backfill_fingerprints`.
        charging_spends: The spends under the current privacy settings. Only they make a ride
            charged. A ride of any other spend is new, and the accountant composes the two spends.
        unit: The privacy unit.
        limits: The settings with which the partitions were segmented.
    """
    if not files:
        return Classification()
    fingerprinted = map_in_order(lambda file: fingerprint_file(file, crs, ledger), files.values())
    partitions = dict(zip(files, fingerprinted, strict=True))
    rides, metadata = InputRides(partitions), FleetMetadata.load(projected)
    matches = rides.match_ledger(ledger, set(projected.record.parts), limits.max_duration_s)
    copy_pairs = rides.find_copies()
    position_copies = copies = label_components(len(rides), *copy_pairs)
    if unit == "trip":  # An export with other trip ids may also have other fixes.
        concurrent_pairs = rides.intervals.find_concurrent_pairs(rides.gaps)
        copies = label_components(len(rides), *np.hstack([copy_pairs, concurrent_pairs]))
    is_matched = _mask_rides(len(rides), matches.rides, charging_spends)
    is_charged = np.isin(copies, copies[is_matched])
    # Neither says anything about the unit of the day on which it seems to start.
    is_overnight = rides.mask_overnight_fragments(metadata.feed.timezone, limits.max_gap_s)
    is_overnight |= _mask_rides(len(rides), matches.overnight_rides, charging_spends)

    is_new = is_candidate = ~is_charged & ~is_overnight
    if unit == "vehicle_day":
        copy_pairs = copy_pairs[:, ~is_overnight[copy_pairs].any(axis=0)]
        vehicle_days, units = _group_vehicle_days(rides, copy_pairs, metadata, ledger.split_key)
        is_in_charged_day = _mask_rides(len(rides), matches.vehicle_day_rides, charging_spends)
        charged_units = units[vehicle_days[is_in_charged_day | (is_matched & ~is_overnight)]]
        is_new = is_new & ~np.isin(units[vehicle_days], charged_units)
        fix_counts = np.bincount(vehicle_days, rides.fix_counts, len(units))
        is_candidate = is_new & mask_group_maxima(units, fix_counts)[vehicle_days]
    is_read = mask_group_maxima(copies, rides.fix_counts, is_candidate=is_candidate)
    is_copy = _mask_rides(len(rides), matches.copied_rides, charging_spends)
    is_forfeited = ~is_overnight & ~np.isin(copies, copies[is_read | is_copy])

    masks = (np.split(mask, rides.offsets[1:-1]) for mask in (is_new, is_read, is_forfeited))
    days = map(ClassifiedDay, files.values(), partitions.values(), *masks, strict=True)
    overlapping_spend_ids = tuple(
        spend_id
        for spend_id, spend_rides in matches.rides.items()
        if is_new[spend_rides + matches.vehicle_day_rides[spend_id]].any()
    )
    concurrent_count = len(np.unique(position_copies[is_new])) - len(np.unique(copies[is_new]))
    return Classification(
        dict(zip(files, days, strict=True)), matches, overlapping_spend_ids, concurrent_count
    )


def _mask_rides(
    ride_count: int, rides_by_spend: Mapping[str, list[int]], spends: Iterable[Spend]
) -> Bools:
    is_listed = np.zeros(ride_count, dtype=bool)
    for spend in spends:
        is_listed[rides_by_spend[spend.id]] = True
    return is_listed


def _group_vehicle_days(
    rides: InputRides, copy_pairs: Ints, metadata: FleetMetadata, ledger_key: bytes
) -> tuple[Ints, Ints]:
    """Return each ride's vehicle-day, and each vehicle-day's unit."""
    keys = list(zip(rides.intervals.vehicle_hash.tolist(), rides.days.tolist(), strict=True))
    indices = {key: index for index, key in enumerate(dict.fromkeys(keys))}
    vehicle_days = np.array([indices[key] for key in keys])
    alias_pairs = [
        [indices.setdefault((vehicle, day), len(indices)) for vehicle in vehicles]
        for day in np.unique(rides.days).tolist()
        for ids in metadata.days[day].vehicle_aliases
        for vehicles in [hash_vehicle_ids(list(ids), ledger_key).tolist()]
    ]
    pairs = np.hstack([vehicle_days[copy_pairs], np.array(alias_pairs, int).reshape(-1, 2).T])
    return vehicle_days, label_components(len(indices), *pairs)
