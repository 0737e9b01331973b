"""Migrates version 1 spends, which charged intervals of time, to fingerprints."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.partitions import get_partition_files
from ghostfleet_assets.privacy.charged_rides import fingerprint_file
from ghostfleet_assets.privacy.fingerprints import RideFingerprints
from ghostfleet_assets.privacy.ride_matching import get_spend_days, load_fingerprints
from ghostfleet_resources.errors import StorageError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import ChargedPartition, Spend
from ghostfleet_resources.storage.artifact_store import Artifact
from ghostfleet_resources.workspace import Workspace

_MIN_SHARED_TRIPS = 10
"""Two spends that share fewer trips share them by hash collision."""
_MIN_REPEATED_FRACTION = 0.001
"""A spend that repeats a smaller fraction of its trips repeats them by hash collision."""


def backfill_fingerprints(workspace: Workspace, ledger: Ledger) -> None:
    """Record the fingerprints of version 1 spends, and which of them read the same rides.

    Each day comes from the trips that the spend read or, if those were pruned, from the next
    stored trips that have it. A day of which no trips remain is charged by its interval alone.
    """
    spends = [spend for spend in ledger.list_spends() if spend.format_version == 1]
    charged_names, spends_by_hash = (
        ledger.list_charged_partitions(),
        defaultdict[int, set[str]](set),
    )
    unindexed_ids: list[str] = []
    for index, spend in enumerate(spends):
        if spend.id not in charged_names and (
            days := dict(_fingerprint_days(workspace, ledger, spends[index:]))
        ):
            while unindexed_ids:
                earlier_id = unindexed_ids.pop()
                for day in ledger.list_charged_partitions().get(earlier_id, ()):
                    hashes = load_fingerprints(ledger, earlier_id, day).positions.whole_trip_hashes
                    for trip_hash in hashes.tolist():
                        spends_by_hash[trip_hash].add(earlier_id)
            shared_counts = Counter(
                earlier_id
                for _, fingerprints in days.values()
                for trip_hash in fingerprints.positions.whole_trip_hashes.tolist()
                for earlier_id in spends_by_hash.get(trip_hash, ())
            )
            overlaps = [id_ for id_, count in shared_counts.items() if count >= _MIN_SHARED_TRIPS]
            if _has_repeated_rides(spend, {day: f for day, (_, f) in days.items()}) or any(
                other.has_repeated_rides for other in ledger.list_spends() if other.id in overlaps
            ):
                overlaps.append(spend.id)
            ledger.add_charged_partitions(
                spend,
                (ChargedPartition(day, name, f.to_bytes()) for day, (name, f) in days.items()),
                overlaps,
            )
        unindexed_ids.append(spend.id)


def _has_repeated_rides(spend: Spend, days: Mapping[int, RideFingerprints]) -> bool:
    """Return whether the spend read copies of the same rides as separate privacy units."""
    units_by_hash = defaultdict[int, set[tuple[int, int]]](set)
    for day, fingerprints in days.items():
        units = fingerprints.positions.whole_trip_rides
        if spend.basis.unit != "trip":
            units = fingerprints.intervals.vehicle_hash[units]
        hashes = fingerprints.positions.whole_trip_hashes
        for trip_hash, unit in zip(hashes.tolist(), units.tolist(), strict=True):
            units_by_hash[trip_hash].add((0 if spend.basis.unit == "vehicle" else day, unit))
    repeated_count = sum(len(units) > 1 for units in units_by_hash.values())
    if spend.basis.unit == "trip":
        pair_count = sum(f.intervals.find_concurrent_pairs(f.gaps).shape[1] for f in days.values())
        repeated_count = max(repeated_count, pair_count)
    return repeated_count >= max(_MIN_SHARED_TRIPS, _MIN_REPEATED_FRACTION * len(units_by_hash))


def _fingerprint_days(
    workspace: Workspace, ledger: Ledger, spends: Sequence[Spend]
) -> Iterator[tuple[int, tuple[str, RideFingerprints]]]:
    """Yield each day of the first of `spends`, with its partition's name and fingerprints."""
    missing_days = set(get_spend_days(spends[0]))
    for projected in _iter_projected_trips(workspace, spends):
        files = get_partition_files(projected)
        for day in sorted(missing_days & files.keys()):
            with suppress(StorageError):
                network = workspace.road_network[projected.record.inputs["road_network"]]
                partition = fingerprint_file(files[day], RoadNetwork.load(network).crs, ledger)
                missing_days.remove(day)
                fingerprints = partition.select_rides(np.ones(len(partition.intervals), bool))
                yield day, (files[day].name, fingerprints)


def _iter_projected_trips(workspace: Workspace, spends: Sequence[Spend]) -> Iterator[Artifact]:
    """Yield the stored trips that `spends` read, and then the current ones."""
    for matched in filter(None, (workspace.matched_trips.get(s.matched_trips) for s in spends)):
        if projected := workspace.projected_trips.get(matched.record.inputs["projected_trips"]):
            yield projected
    if current := workspace.projected_trips.find_current():
        yield current
