"""Recognizes a ride by its positions alone, whatever its dates, ids or file.

A window is three fixes about half a minute or more apart, between which the vehicle moves. Each
window has a 64-bit keyed hash, whose upper bits cover its positions to 4 decimals (about 10 m)
and whose lower bits, the checksum, cover all its fixes to 5 decimals. Each trip also has one
whole-trip hash. Hashes match if their upper bits are equal and, unless the two rides have different
numbers of decimals, their checksums too. Two rides are copies if any of these holds:

- A whole-trip hash matches.
- At least half the windows of the shorter ride match, and at least four.
- Every window of the shorter ride matches, checksums included.

So a part of a ride and a copy with fewer decimals are recognized, and two vehicles that drive the
same road are not. `docs/benchmarks.md` has the measured collision rate.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools, Floats, Ints, StoredKey
from ghostfleet_assets.core.groups import expand_ranges
from ghostfleet_assets.core.projection import to_lonlat
from ghostfleet_assets.core.trips import Trips, compute_norms

# These constants are part of the ledger's format: stored hashes are compared with new ones.
_WINDOW_STEP_S = 27.5
_MIN_WINDOW_STEP_M = 25
_STORED_WINDOW_PERIOD_S = 10
_CELL_MICRODEGREES = 100
_BOUNDARY_MICRODEGREES = 5
"""A coordinate this close to a cell boundary may round either way, so both cells are hashed."""
_CHECKSUM_BITS = 16
_WHOLE_TRIP_FLAG = np.uint64(1 << _CHECKSUM_BITS)

_MIN_SHARED_WINDOWS = 4


@dataclass(frozen=True)
class PositionHashes:
    """The stored hashes of some rides: those of one window in every 10 s, and whole trips'."""

    hashes: Annotated[Ints, StoredKey("hashes")]
    """Grouped by ride."""
    hash_counts: Annotated[Ints, StoredKey("hash_counts")]
    """Per ride."""
    window_counts: Annotated[Ints, StoredKey("window_counts")]
    """Per ride. A window near a cell boundary has several hashes."""
    decimal_counts: Annotated[Ints, StoredKey("decimal_counts")]
    """Per ride: the number of decimals of its coordinates, from 4 or fewer to 7 or more."""

    def __len__(self) -> int:
        return len(self.hash_counts)

    @property
    def whole_trip_hashes(self) -> Ints:
        """The hashes of whole trips, without their checksums."""
        return self.hashes[(self.hashes & _WHOLE_TRIP_FLAG) > 0] >> np.uint64(_CHECKSUM_BITS)

    @property
    def whole_trip_rides(self) -> Ints:
        """The ride of each of `whole_trip_hashes`."""
        rides: Ints = np.arange(len(self)).repeat(self.hash_counts)
        return rides[(self.hashes & _WHOLE_TRIP_FLAG) > 0]

    def take(self, rides: Ints | Bools) -> PositionHashes:
        """Select rides by index or mask."""
        _, items = ragged.take_rows(ragged.sizes_to_offsets(self.hash_counts), rides)
        per_ride = (self.hash_counts, self.window_counts, self.decimal_counts)
        return PositionHashes(self.hashes[items], *(array[rides] for array in per_ride))


@dataclass(frozen=True)
class HashedWindows:
    """Every window of some rides. A part of a stored ride may start at any fix, so all are probed.

    Attributes:
        stored: The subset that is kept, and compared with other rides' windows.
        hashes: Every hash, grouped by window.
        windows: Per hash, its window.
        window_rides: Per window, its ride.
    """

    stored: PositionHashes
    hashes: Ints
    windows: Ints
    window_rides: Ints

    @classmethod
    def from_trips(cls, trips: Trips, rides: Ints, crs: str, key: bytes) -> Self:
        """Hash `trips`, where `rides` gives each trip's ride, numbered from 0 without gaps."""
        fixes, is_stored, whole_sizes = _select_windows(trips)
        window_rides = rides[np.searchsorted(trips.offsets, fixes[:, 0], "right") - 1]
        order = np.argsort(window_rides, kind="stable")
        fixes, is_stored, whole_sizes = fixes[order], is_stored[order], whole_sizes[order]
        window_rides = window_rides[order].astype(np.int32)

        lonlat = to_lonlat(trips.xy, crs)
        microdegrees = np.rint(lonlat * 1e6).astype(np.int64)
        hashes, windows = _hash_windows(microdegrees, fixes, whole_sizes, key)
        ride_count, is_stored_hash = int(rides.max(initial=-1)) + 1, is_stored[windows]
        decimal_counts = np.zeros(ride_count, np.int8)
        np.maximum.at(decimal_counts, rides.repeat(trips.sizes), _count_decimals(lonlat))

        def count_by_ride(selected_windows: Ints | Bools) -> Ints:
            return np.bincount(window_rides[selected_windows], minlength=ride_count).astype("i4")

        stored = PositionHashes(
            hashes[is_stored_hash],
            count_by_ride(windows[is_stored_hash]),
            count_by_ride(is_stored & (whole_sizes == 0)),
            decimal_counts,
        )
        return cls(stored, hashes, windows, window_rides)


class CopyIndex:
    """Finds which of some rides are copies of stored ones.

    The indexed rides are numbered consecutively through `batches`, which must not be empty.
    """

    def __init__(self, batches: Sequence[HashedWindows]) -> None:
        ride_offsets = ragged.sizes_to_offsets(np.array([len(batch.stored) for batch in batches]))
        window_offsets = ragged.sizes_to_offsets(np.array([len(b.window_rides) for b in batches]))
        hashes = np.concatenate([batch.hashes for batch in batches])
        order = np.argsort(hashes)
        self._hashes = hashes[order]
        self._windows = np.concatenate(
            [
                batch.windows + int(first)
                for batch, first in zip(batches, window_offsets, strict=False)
            ]
        )[order]
        self._window_rides = np.concatenate(
            [b.window_rides + int(first) for b, first in zip(batches, ride_offsets, strict=False)]
        )
        self._window_counts = np.concatenate([batch.stored.window_counts for batch in batches])
        self._decimal_counts = np.concatenate([batch.stored.decimal_counts for batch in batches])

    def find_copies(self, stored: PositionHashes) -> tuple[Ints, Ints]:
        """Return the pairs of copies, as indexed rides and the corresponding rides of `stored`."""
        order = np.argsort(stored.hashes)  # Sorted probes keep the binary searches in cache.
        probes, checksum_mask = stored.hashes[order], _WHOLE_TRIP_FLAG - np.uint64(1)
        probe, hit = expand_ranges(
            np.searchsorted(self._hashes, probes & ~checksum_mask, "left"),
            np.searchsorted(self._hashes, probes | checksum_mask, "right"),
        )
        stored_rides = ragged.get_row_ids(ragged.sizes_to_offsets(stored.hash_counts))[order[probe]]
        is_whole = (probes[probe] & _WHOLE_TRIP_FLAG) > 0
        is_exact = probes[probe] == self._hashes[hit]

        # A window counts once for each stored ride, however many of its hashes match.
        stride = max(len(stored), 1)
        windows = self._windows[hit].astype(np.int64)
        _, first, match = np.unique(
            windows * stride + stored_rides, return_index=True, return_inverse=True
        )
        is_exact, is_whole = np.bincount(match, is_exact) > 0, is_whole[first]
        rides = self._window_rides[windows[first]].astype(np.int64)
        pairs, pair = np.unique(rides * stride + stored_rides[first], return_inverse=True)
        rides, stored_rides = np.divmod(pairs, stride)

        is_rounded = self._decimal_counts[rides] != stored.decimal_counts[stored_rides]
        is_match = is_exact | is_rounded[pair]
        shorter = np.minimum(self._window_counts[rides], stored.window_counts[stored_rides])
        is_copy = (
            (np.bincount(pair, is_match & is_whole) > 0)
            | (
                np.bincount(pair, is_match & ~is_whole)
                >= np.maximum(shorter / 2, _MIN_SHARED_WINDOWS)
            )
            | (np.bincount(pair, is_exact & ~is_whole) >= np.maximum(shorter, 1))
        )
        return rides[is_copy], stored_rides[is_copy]


def _count_decimals(lonlat: Floats) -> Ints:
    """Return each fix's number of decimals, from 4 to 7, ignoring the projection's round-off."""
    scaled = np.rint(lonlat * 1e8).astype(np.int64)
    counts = np.full(len(lonlat), 4, np.int8)
    for divisor in (10_000, 1000, 100):
        remainders = scaled % divisor
        counts += (remainders[:, 0] | remainders[:, 1]) != 0
    return counts


def _select_windows(trips: Trips) -> tuple[Ints, Bools, Ints]:
    """Return each window's fixes, whether it is stored, and its trip's size if it is whole."""
    trip = ragged.get_row_ids(trips.offsets)
    elapsed_s = np.round(trips.time_s - trips.start_s[trip], 3)
    timeline_s: Floats = elapsed_s + trip * 1e6  # No trip lasts 1e6 s, so none overlap.
    successor = np.append(np.searchsorted(timeline_s, timeline_s + _WINDOW_STEP_S), len(trip))
    first = np.flatnonzero(successor[successor[:-1]] < trips.offsets[1:][trip])
    fixes = np.column_stack([first, successor[first], successor[successor[first]]])
    fixes = fixes[
        (compute_norms(np.diff(trips.xy[fixes], axis=1)) >= _MIN_WINDOW_STEP_M).all(axis=1)
    ]
    is_stored = np.diff(timeline_s[fixes[:, 0]] // _STORED_WINDOW_PERIOD_S, prepend=-1) > 0

    starts, ends = trips.offsets[:-1], trips.offsets[1:] - 1
    return (
        np.concatenate([fixes, np.column_stack([starts, (starts + ends) // 2, ends])]),
        np.concatenate([is_stored, np.ones(len(trips), dtype=bool)]),
        np.concatenate([np.zeros(len(fixes), dtype=np.int64), trips.sizes]),
    )


def _hash_windows(
    microdegrees: Ints, fixes: Ints, whole_sizes: Ints, key: bytes
) -> tuple[Ints, Ints]:
    """Return the hashes, grouped by window, and each hash's window."""
    cells, remainders = np.divmod(microdegrees + _CELL_MICRODEGREES // 2, _CELL_MICRODEGREES)
    neighbor_steps = (remainders >= _CELL_MICRODEGREES - _BOUNDARY_MICRODEGREES).astype(np.int16)
    neighbor_steps -= remainders <= _BOUNDARY_MICRODEGREES

    # The low 16 bits of a cell's number repeat only every 6.5 degrees, which is beyond any map.
    blocks = np.zeros((len(fixes), 8), dtype="<i2")
    blocks[:, :6], blocks[:, 6] = cells[fixes].reshape(-1, 6), whole_sizes
    steps = neighbor_steps[fixes].reshape(-1, 6)
    variant_counts = 1 << np.count_nonzero(steps, axis=1)
    offsets = ragged.sizes_to_offsets(variant_counts)
    windows = ragged.get_row_ids(offsets).astype(np.int32)
    # Variant v of a window moves its nth ambiguous coordinate to the next cell if bit n is set.
    bit = (np.cumsum(steps != 0, axis=1, dtype=np.int16) - (steps != 0))[windows]
    is_moved = (ragged.get_indices_in_row(offsets).astype(np.int16)[:, None] >> bit) & 1
    blocks = blocks[windows]
    blocks[:, :6] += steps[windows] * is_moved

    totals = np.cumsum(np.vstack([[0, 0], (microdegrees + 5) // 10]), axis=0)
    sums = (totals[fixes[:, 2] + 1] - totals[fixes[:, 0]]).astype("<i8")
    checksums = _encrypt_blocks(sums, key + b"checksum") >> np.uint64(64 - _CHECKSUM_BITS)
    low_bits = checksums | np.where(whole_sizes > 0, _WHOLE_TRIP_FLAG, np.uint64(0))
    high_bits = _encrypt_blocks(blocks, key + b"cells") << np.uint64(_CHECKSUM_BITS + 1)
    return high_bits | low_bits[windows], windows


def _encrypt_blocks(blocks: Ints, key: bytes) -> Ints:
    """Hash each 16-byte row to 64 bits. AES of a single block is a fast pseudorandom function."""
    encryptor = Cipher(algorithms.AES(hashlib.sha256(key).digest()), modes.ECB()).encryptor()
    return np.frombuffer(encryptor.update(blocks.tobytes()), dtype="<u8")[::2]
