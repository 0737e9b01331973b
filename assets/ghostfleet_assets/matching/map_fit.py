"""Measures how well some days' fixes fit the map, on a sample of them.

The figures are exact. They may stop a spend or be shown to the owner, and never reach a model.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools, Floats, Ints, load_arrays
from ghostfleet_assets.core.calendar import to_date
from ghostfleet_assets.core.fleet import TripPartition
from ghostfleet_assets.core.matched_fleet import MatchedHeader
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.partitions import get_partition_files
from ghostfleet_assets.core.trips import compute_norms
from ghostfleet_assets.matching.boundary import MapBoundary
from ghostfleet_assets.matching.road_index import (
    MissingStreet,
    RoadIndex,
    Shift,
    find_missing_streets,
)
from ghostfleet_resources.settings.matching import MatchingSettings
from ghostfleet_resources.storage.artifact_store import Artifact
from ghostfleet_resources.workspace import Workspace

_SAMPLE_SIZE = 100_000
_DAY_SAMPLE_SIZE = 1000
_MIN_SPEED_MPS = 2
"""Slower fixes are sampled only on a day that has no others: queues and parking lie off roads."""
# Distances, as multiples of `matching.noise_m`.
_MAX_SHIFT = 3
_MAX_UNRELATED_DISTANCE = 1.5
_OFF_ROAD_DISTANCE = 2
_MAX_LISTED_DAYS = 5
_RECENT_DAY_COUNT = 7


@dataclass(frozen=True)
class DaySample:
    """A day's counts of the fixes on the map, and a sample of them in random order."""

    fix_count: int
    kept_count: int
    xy: Floats
    vehicle_ids: list[str]


@dataclass(frozen=True)
class DayShift:
    """A day whose fixes are displaced from the roads."""

    offset_xy: Floats
    """Meters east and north; zero if no translation within the search range explains the fixes."""
    median_distance_m: float
    kept_fraction: float


@dataclass(frozen=True)
class MapFit:
    """The fit of some days' trips to a network.

    Attributes:
        kept_fraction: The fraction of the trips' fixes on the map that the matched trips contain.
        median_distance_m: The median distance from a fix to the nearest road.
        shifts: The days that must not be spent.
        offset_xy: The days' median translation from the roads, however small.
    """

    network: RoadNetwork
    index: RoadIndex
    settings: MatchingSettings
    samples: dict[int, DaySample]
    kept_fraction: float
    median_distance_m: float
    shifts: dict[int, DayShift]
    offset_xy: Floats

    def describe_shifts(self) -> str:
        """Describe the shifted days, with the first one's figures, the causes and the remedies."""
        dates = [str(to_date(day)) for day in self.shifts]
        if len(dates) > _MAX_LISTED_DAYS:
            dates[_MAX_LISTED_DAYS:] = [f"and {len(dates) - _MAX_LISTED_DAYS} more days"]
        shift = next(iter(self.shifts.values()))
        east_m, north_m = shift.offset_xy
        evidence = (
            "appear shifted by at least "
            f"{abs(east_m):.0f} m {'west' if east_m < 0 else 'east'} and "
            f"{abs(north_m):.0f} m {'south' if north_m < 0 else 'north'}"
            if shift.offset_xy.any()
            else "are no nearer to the roads than random positions"
        )
        return (
            f"The fixes of {', '.join(dates)} do not fit the map. On {dates[0]} they lie a median "
            f"of {shift.median_distance_m:.0f} m from a road, {shift.kept_fraction:.0%} are kept, "
            f"and they {evidence}. The usual cause is a shifted datum: set gps.crs, or convert "
            "GCJ-02 or BD-09 positions to WGS 84. Otherwise check roads.source or, if the GPS is "
            f"that inaccurate, raise matching.noise_m from {self.settings.noise_m:g}."
        )

    def find_missing_streets(self) -> list[MissingStreet]:
        """List the busy streets that the network lacks, from the days that are not shifted."""
        samples = [sample for day, sample in self.samples.items() if day not in self.shifts]
        if not samples:
            return []
        xy = np.concatenate([sample.xy for sample in samples]) - self.offset_xy
        vehicle_ids = [vehicle_id for sample in samples for vehicle_id in sample.vehicle_ids]
        vehicle = np.unique(vehicle_ids, return_inverse=True)[1]
        min_distance_m = _OFF_ROAD_DISTANCE * self.settings.noise_m
        return find_missing_streets(xy, self.index.snap_points(xy), vehicle, min_distance_m)


def select_recent_days(matched: Artifact) -> list[int]:
    """List the days to measure when none is new."""
    return sorted(get_partition_files(matched))[-_RECENT_DAY_COUNT:]


def select_changed_days(matched: Artifact, previous: Artifact | None) -> list[int]:
    """List the days of `matched` that `previous` lacks or, if there are none, the recent ones."""
    files, previous_names = get_partition_files(matched), previous.record.parts if previous else ()
    days = [day for day, file in files.items() if file.name not in previous_names]
    return days or select_recent_days(matched)


def measure_fit(
    workspace: Workspace,
    matched: Artifact,
    trip_masks: Mapping[int, Bools | None],
    settings: MatchingSettings,
) -> MapFit:
    """Measure the fit of each day separately, so that good days cannot hide a shifted one.

    Args:
        workspace: The workspace.
        matched: A `matched_trips` artifact.
        trip_masks: By day, which of its projected trips to measure; None for all. Not empty.
        settings: `noise_m` scales the tolerances.
    """
    inputs = matched.record.inputs
    trip_files = get_partition_files(workspace.projected_trips[inputs["projected_trips"]])
    matched_files = get_partition_files(matched)
    sample_size = max(_DAY_SAMPLE_SIZE, _SAMPLE_SIZE // len(trip_masks))
    network = RoadNetwork.load(workspace.road_network[inputs["road_network"]])
    boundary = MapBoundary.build(network, settings)

    def iter_samples(masks: Mapping[int, Bools | None]) -> Iterator[tuple[int, DaySample]]:
        for day, trip_mask in masks.items():
            projected = load_arrays(TripPartition, trip_files[day])
            header = load_arrays(MatchedHeader, matched_files[day])
            sample = sample_day(projected, header, trip_mask, sample_size, boundary)
            if len(sample.xy):
                yield day, sample

    # If the selected trips are all off the map, the latest day that is on it is measured.
    samples = dict(iter_samples(trip_masks)) or dict(
        islice(iter_samples(dict.fromkeys(reversed(matched_files))), 1)
    )
    return compare_samples(samples, network, settings)


def sample_day(
    projected: TripPartition,
    matched: MatchedHeader,
    trip_mask: Bools | None,
    sample_size: int,
    boundary: MapBoundary,
) -> DaySample:
    """Sample the selected trips' fixes on the map. The seed is fixed, so that commands agree."""
    trips, kept_sizes = projected.trips, matched.sizes
    on_map_sizes = matched.sources.on_map_sizes if matched.sources else trips.sizes
    if matched.external_ends is not None:
        kept_sizes = kept_sizes - matched.external_ends.sum(axis=1)
    if trip_mask is not None:
        trips, kept_sizes = trips.take(trip_mask), kept_sizes[trip_mask[matched.source_trip]]
        on_map_sizes = on_map_sizes[trip_mask]
    is_in_box = boundary.box.contains(trips.xy)
    is_moving = is_in_box & (trips.step_m > _MIN_SPEED_MPS * trips.step_s)
    rows: Ints = np.flatnonzero(is_moving if is_moving.any() else is_in_box)
    rows = np.random.default_rng(0).choice(rows, min(sample_size, len(rows)), replace=False)
    rows = rows[~boundary.mask_beyond(trips.xy[rows])]
    vehicle = trips.vehicle[ragged.get_row_ids(trips.offsets)[rows]]
    vehicle_ids = np.array(projected.vehicle_ids, object)[vehicle].tolist()
    return DaySample(int(on_map_sizes.sum()), int(kept_sizes.sum()), trips.xy[rows], vehicle_ids)


def compare_samples(
    samples: dict[int, DaySample], network: RoadNetwork, settings: MatchingSettings
) -> MapFit:
    """Compare each day's sample with `network`. Days too small to judge alone are pooled."""
    index = RoadIndex(network)
    day_xy = {day: sample.xy[:_DAY_SAMPLE_SIZE] for day, sample in samples.items()}
    distances_m = {day: compute_norms(index.snap_points(xy) - xy) for day, xy in day_xy.items()}
    raster = index.rasterize_distances(np.concatenate(list(day_xy.values())))
    estimates = {day: raster.estimate_shift(xy) for day, xy in day_xy.items()}
    if small_days := [day for day, estimate in estimates.items() if not estimate]:
        pooled_xy = np.concatenate([day_xy[day] for day in small_days])
        estimates |= dict.fromkeys(small_days, raster.estimate_shift(pooled_xy))

    shifts, offsets = {}, []
    for day, estimate in estimates.items():
        median_m, sample = float(np.median(distances_m[day])), samples[day]
        if estimate and _exceeds_tolerance(estimate, median_m, settings.noise_m):
            kept_fraction = sample.kept_count / sample.fix_count
            shifts[day] = DayShift(estimate.offset_xy, median_m, kept_fraction)
        elif estimate:
            offsets.append(estimate.offset_xy)
    fix_count = sum(sample.fix_count for sample in samples.values())
    return MapFit(
        network=network,
        index=index,
        settings=settings,
        samples=samples,
        kept_fraction=sum(sample.kept_count for sample in samples.values()) / fix_count,
        median_distance_m=float(np.median(np.concatenate(list(distances_m.values())))),
        shifts=shifts,
        offset_xy=np.median(offsets or [np.zeros(2)], axis=0),
    )


def _exceeds_tolerance(shift: Shift, median_distance_m: float, noise_m: float) -> bool:
    if offset_m := float(compute_norms(shift.offset_xy)):
        return offset_m > _MAX_SHIFT * noise_m
    return shift.is_unrelated and median_distance_m > _MAX_UNRELATED_DISTANCE * noise_m
