"""The power and false positive rate of the membership veto on real data.

    python -m benchmarks.veto WORKSPACE EXTERNAL_WORKSPACE [--samples 10] [--file-only]

WORKSPACE must have been run up to `checkpoint`. EXTERNAL_WORKSPACE has other vehicles on the same
map, and must have been run up to `matched_trips`. Null samples (model output with no copies) are
cached in WORKSPACE. --file-only runs only the trials on them, with routes from map matching.
"""

import argparse
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks import copying
from ghostfleet_assets.core.arrays import Bools, load_arrays, save_arrays
from ghostfleet_assets.core.fleet import Fleet
from ghostfleet_assets.core.matched_fleet import MatchedFleet
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.routes import RoutedTrips, Routes
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.export.jitter import apply_jitter
from ghostfleet_assets.gates.membership.descriptors import (
    compute_fix_descriptors,
    compute_route_descriptors,
)
from ghostfleet_assets.gates.membership.polyline_copies import (
    compute_polyline_threshold,
    score_polyline_copies,
)
from ghostfleet_assets.gates.membership.route_copies import (
    HitTestResult,
    RouteCopyDetector,
    TripMatches,
)
from ghostfleet_assets.gates.membership.subsequence_copies import (
    compute_subsequence_threshold,
    score_subsequence_copies,
)
from ghostfleet_assets.gates.membership.synthetic_routes import SyntheticTrips, resolve_routes
from ghostfleet_assets.gates.reference import RealReference
from ghostfleet_assets.gates.validation import run_membership_tests
from ghostfleet_resources.settings.gates import MIN_HELD_OUT_VEHICLES, MIN_TRAINING_VEHICLES
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.workspace import Workspace

COPY_FRACTIONS = (0.0025, 0.005, 0.01)
COPY_METHODS = ("resampled polyline", "10 m noise", "25 m noise", "resampled route")
rng = np.random.default_rng(0)


@dataclass(frozen=True)
class VetoBenchmark:
    """The real data and its indexes.

    Matches are independent between trips, so a sample is searched once, and the matches of copies
    are then substituted. Lists of matches have one element per detector.
    """

    real: Fleet
    matched: MatchedFleet
    network: RoadNetwork
    settings: Settings
    ignore_routes: bool

    @cached_property
    def detectors(self) -> tuple[RouteCopyDetector, RouteCopyDetector]:
        return (
            RouteCopyDetector.from_fixes(self.real),
            RouteCopyDetector.from_routes(self.matched, self.network),
        )

    def find_matches(self, trips: Trips, routes: Routes) -> list[TripMatches]:
        published_routes = None if self.ignore_routes else routes
        routed = resolve_routes(trips, published_routes, self.network, self.settings)
        fix_detector, route_detector = self.detectors
        route_descriptors = compute_route_descriptors(routed.trips, routed.routes, self.network)
        return [
            fix_detector.find_matches(compute_fix_descriptors(trips)),
            route_detector.find_matches(route_descriptors),
        ]

    def run_hit_tests(self, matches: list[TripMatches]) -> list[HitTestResult]:
        return [
            result
            for detector, detector_matches in zip(self.detectors, matches, strict=True)
            for result in detector.run_hit_tests(detector_matches)
        ]

    def fails_hit_tests(self, matches: list[TripMatches]) -> bool:
        return any(result.failed for result in self.run_hit_tests(matches))

    def make_copies(self, trip_count: int) -> tuple[Trips, Routes]:
        """Copy `trip_count` training trips by each of `COPY_METHODS`, in that order."""
        training_rows = np.flatnonzero(~self.matched.held_out)
        source = self.matched.routed.take(rng.choice(training_rows, trip_count, replace=False))
        copies = (
            copying.resample_polylines(source.trips, rng),
            copying.add_gps_noise(source.trips, 10, rng),
            copying.add_gps_noise(source.trips, 25, rng),
            copying.resample_routes(source, self.network, rng),
        )
        radius_m = self.settings.jitter.radius_m
        trips = copying.translate_randomly(Trips.concatenate(copies), radius_m, rng)
        return trips, Routes.concatenate([source.routes] * len(copies))

    def sample_vehicles(self, vehicle_count: int) -> VetoBenchmark:
        """Keep the matched trips of `vehicle_count` random vehicles, for both detectors."""
        vehicle = self.matched.routed.trips.vehicle
        rows = np.isin(vehicle, rng.choice(np.unique(vehicle), vehicle_count, replace=False))
        routed, is_held_out = self.matched.routed.take(rows), self.matched.held_out[rows]
        return replace(
            self,
            real=replace(self.real, trips=routed.trips, held_out=is_held_out),
            matched=replace(self.matched, routed=routed, held_out=is_held_out),
        )

    def resample_holdout(self, held_out_count: int) -> Bools:
        """Give both detectors a new random holdout, and return it as a mask over vehicles."""
        is_held_out = rng.permutation(len(self.detectors[1].is_vehicle_held_out)) < held_out_count
        for detector in self.detectors:
            detector.is_vehicle_held_out = is_held_out
        return is_held_out


def measure_subsequence_power(benchmark: VetoBenchmark) -> None:
    """Test every training trip, translated by up to 100 m, at a full release's threshold."""
    real = benchmark.real.trips
    source = real.take(~benchmark.real.held_out & (real.sizes >= 5))
    copies = copying.translate_randomly(source, 100, rng)
    is_detected = score_subsequence_copies(real, copies) >= compute_subsequence_threshold(
        real, real
    )
    for label, rows in (("5 to 7", copies.sizes < 8), ("8 or more", copies.sizes >= 8)):
        print(f"Copies of {label} fixes: {is_detected[rows].sum():,} of {rows.sum():,} detected")


def check_external_trips(benchmark: VetoBenchmark, trips: Trips) -> None:
    start_s = time.process_time()
    reference = RealReference(
        benchmark.real, benchmark.matched, benchmark.network, benchmark.settings
    )
    result = run_membership_tests(reference, SyntheticTrips(trips))
    cpu_s = time.process_time() - start_s
    print(f"External vehicles' real trips ({cpu_s:.0f} s of CPU): {result.verdict}")


def run_trial(benchmark: VetoBenchmark, sample: RoutedTrips) -> Counter[tuple[str, float]]:
    """Test a null sample, then count detections by copy method and fraction of trips replaced."""
    real, network = benchmark.real.trips, benchmark.network
    trips = apply_jitter(sample.trips, benchmark.settings.jitter, rng)
    null_matches = benchmark.find_matches(trips, sample.routes)
    hit_tests = benchmark.run_hit_tests(null_matches)
    subsequence_score = score_subsequence_copies(real, trips).max()
    subsequence_threshold = compute_subsequence_threshold(real, trips)
    polyline_score = score_polyline_copies(real, trips, null_matches[0].trip, network).max()
    polyline_threshold = compute_polyline_threshold(trips)
    passed = (
        subsequence_score < subsequence_threshold
        and polyline_score < polyline_threshold
        and not any(result.failed for result in hit_tests)
    )
    print(
        f"Null sample of {len(trips):,} trips: {'pass' if passed else 'FAIL'}; "
        f"subsequence score {subsequence_score:.1f} of {subsequence_threshold:.1f}, "
        f"polyline score {polyline_score:.1f} of {polyline_threshold:.1f}, "
        f"z {max(result.z_score for result in hit_tests):.1f}",
        flush=True,
    )
    detections: Counter[tuple[str, float]] = Counter()
    max_copy_count = round(max(COPY_FRACTIONS) * len(trips))
    all_copies, routes = benchmark.make_copies(max_copy_count)
    for index, method in enumerate(COPY_METHODS):
        rows = np.arange(index * max_copy_count, (index + 1) * max_copy_count)
        copies = all_copies.take(rows)
        copy_matches = benchmark.find_matches(copies, routes.take(rows))
        polyline_scores = score_polyline_copies(real, copies, copy_matches[0].trip, network)
        for copy_fraction in COPY_FRACTIONS:
            used_fraction = copy_fraction / max(COPY_FRACTIONS)
            mixed_matches = [
                _substitute_matches(*pair, used_fraction)
                for pair in zip(null_matches, copy_matches, strict=True)
            ]
            used_scores = polyline_scores[: round(used_fraction * max_copy_count)]
            has_polyline_copy = bool((used_scores >= polyline_threshold).any())
            is_detected = has_polyline_copy or benchmark.fails_hit_tests(mixed_matches)
            detections[method, copy_fraction] += is_detected
    return detections


def _substitute_matches(
    null: TripMatches, copies: TripMatches, used_fraction: float
) -> TripMatches:
    """Replace the first rows of `null` with the first `used_fraction` of `copies`."""
    row_count = round(used_fraction * len(copies.trip))
    return TripMatches(
        *(
            np.append(copy_values[:row_count], null_values[row_count:])
            for null_values, copy_values in zip(null, copies, strict=True)
        )
    )


def measure_small_fleets(
    benchmark: VetoBenchmark, external: RoutedTrips, vehicle_count: int, held_out_count: int
) -> None:
    """On random fleets and holdouts, test external routes (null) and all training routes."""
    false_positives, detections = [], []
    for _ in range(10):
        subset = benchmark.sample_vehicles(vehicle_count)
        real = subset.matched.routed
        null_sample = external.take(rng.permutation(len(external))[: min(len(real), 30_000)])
        null_matches, copy_matches = (
            subset.find_matches(
                copying.resample_routes(routed, benchmark.network, rng), routed.routes
            )
            for routed in (null_sample, real)
        )
        vehicle = np.unique(real.trips.vehicle, return_inverse=True)[1]
        for _ in range(100):
            is_training = ~subset.resample_holdout(held_out_count)[vehicle]
            training_matches = [
                TripMatches(*(values[is_training] for values in matches))
                for matches in copy_matches
            ]
            false_positives.append(subset.fails_hit_tests(null_matches))
            detections.append(subset.fails_hit_tests(training_matches))
    print(
        f"{vehicle_count} vehicles, {held_out_count} held out, {len(detections):,} splits: "
        f"{sum(false_positives)} false positives; all routes copied, {sum(detections):,} detected"
    )


def measure_false_positives(
    benchmark: VetoBenchmark, sample: RoutedTrips, split_count: int = 2_000
) -> None:
    """Test random holdouts. They are independent of the model, so any failure is false."""
    vehicle_count = len(np.unique(benchmark.matched.routed.trips.vehicle))
    benchmark, failure_count = benchmark.sample_vehicles(vehicle_count), 0
    matches = benchmark.find_matches(sample.trips, sample.routes)
    for _ in range(split_count):
        benchmark.resample_holdout(round(vehicle_count * benchmark.settings.holdout.share))
        failure_count += benchmark.fails_hit_tests(matches)
    print(f"A null sample, {split_count:,} random splits: {failure_count} false positives")


def run_fleet_experiments(
    benchmark: VetoBenchmark, external: Workspace, sample: RoutedTrips
) -> None:
    measure_subsequence_power(benchmark)
    check_external_trips(benchmark, Fleet.load(external.projected_trips.get_current()).trips)
    measure_false_positives(benchmark, sample)
    external_trips = MatchedFleet.load(external.matched_trips.get_current()).routed
    for vehicle_count, held_out_count in (
        (MIN_TRAINING_VEHICLES + MIN_HELD_OUT_VEHICLES, MIN_HELD_OUT_VEHICLES),
        (39, MIN_HELD_OUT_VEHICLES),
        (39, 8),
    ):
        measure_small_fleets(benchmark, external_trips, vehicle_count, held_out_count)


def iter_null_samples(
    workspace: Workspace, settings: Settings, sample_count: int
) -> Iterator[RoutedTrips]:
    checkpoint = workspace.checkpoint.get_current()
    for index in range(sample_count):
        file = workspace.synthetic_sample.directory / f"benchmark-{checkpoint.id}-{index}.npz"
        if not file.exists():
            from ghostfleet_assets.sampling.sampler import TripSampler

            file.parent.mkdir(exist_ok=True)
            sampler = TripSampler.from_checkpoint(
                workspace, checkpoint, "cpu", settings.model.sampling_steps
            )
            save_arrays(sampler.sample(None, settings.trips).rides, file)
        yield load_arrays(RoutedTrips, file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("external_workspace", type=Path)
    parser.add_argument("--samples", type=int, default=10)
    parser.add_argument("--file-only", action="store_true")
    arguments = parser.parse_args()
    workspace = Workspace(arguments.workspace)
    settings = workspace.load_settings()
    benchmark = VetoBenchmark(
        Fleet.load(workspace.projected_trips.get_current()),
        MatchedFleet.load(workspace.matched_trips.get_current()),
        RoadNetwork.load(workspace.road_network.get_current()),
        settings,
        ignore_routes=arguments.file_only,
    )
    if not arguments.file_only:
        first_sample = next(iter_null_samples(workspace, settings, 1))
        run_fleet_experiments(benchmark, Workspace(arguments.external_workspace), first_sample)
    detections: Counter[tuple[str, float]] = Counter()
    for sample in iter_null_samples(workspace, settings, arguments.samples):
        detections.update(run_trial(benchmark, sample))
    for method in COPY_METHODS:
        counts = (f"{fraction:.2%}: {detections[method, fraction]}" for fraction in COPY_FRACTIONS)
        print(f"{method}, detected of {arguments.samples} at {', '.join(counts)}")


if __name__ == "__main__":
    main()
