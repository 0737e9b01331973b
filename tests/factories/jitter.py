"""Vehicles with a Gaussian spatial density, and correct and faulty ways to jitter them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import shapely

from ghostfleet_assets.core.projection import get_utm_crs, to_lonlat, to_xy
from ghostfleet_assets.core.trips import Trips, compute_norms
from ghostfleet_assets.export.jitter import polar_to_xy
from ghostfleet_assets.gates.jitter.offsets import VehicleOffsets
from ghostfleet_assets.gates.jitter.statistics import run_jitter_tests
from ghostfleet_resources.settings.export import JitterSettings

RADIUS_M = 15.0
FIXES_PER_VEHICLE = 3
DISC_SETTINGS = JitterSettings()


@dataclass(frozen=True)
class JitterScenario:
    """Trips before jitter, one per vehicle, and the generator from which offsets are sampled."""

    before: Trips
    crs: str
    center_xy: np.ndarray
    rng: np.random.Generator

    @classmethod
    def from_vehicle_count(cls, vehicle_count=2_000, seed=0, *, lat=37.8, spread_m=2_000):
        rng, crs = np.random.default_rng(seed), get_utm_crs(-122.4, lat)
        center_xy = to_xy(np.array([[-122.4, lat]]), crs)[0]
        vehicle_xy = rng.normal(center_xy, spread_m, (vehicle_count, 2))
        xy = rng.normal(np.repeat(vehicle_xy, FIXES_PER_VEHICLE, axis=0), spread_m / 100)
        offsets = np.arange(vehicle_count + 1) * FIXES_PER_VEHICLE
        trips = Trips(offsets, np.arange(vehicle_count), np.arange(len(xy)) * 60.0, xy)
        return cls(trips, crs, center_xy, rng)

    def __len__(self):
        return len(self.before)

    def sample_bearings(self, radius_m, max_bearing=2 * np.pi):
        """Return offsets with the lengths `radius_m` and uniform bearings."""
        return polar_to_xy(radius_m, self.rng.uniform(0, max_bearing, len(self)))

    def sample_disc_offsets(self, radius_m=RADIUS_M, max_bearing=2 * np.pi):
        return self.sample_bearings(radius_m * np.sqrt(self.rng.random(len(self))), max_bearing)

    def apply_offsets(self, offset_xy):
        return self.before.xy + np.repeat(offset_xy, FIXES_PER_VEHICLE, axis=0)

    def apply_disc_jitter(self, **options):
        """Return jittered positions, which match `DISC_SETTINGS` if there are no `options`."""
        return self.apply_offsets(self.sample_disc_offsets(**options))

    def transform_lonlat(self, xy, transform):
        return to_xy(transform(to_lonlat(xy, self.crs)), self.crs)

    def measure_offsets(self, after_xy, settings=DISC_SETTINGS):
        return VehicleOffsets.from_positions(self.before, after_xy, self.crs, settings)

    def select_inside(self, boundary):
        trips = self.before.take(are_vehicles_inside(boundary, self.before.xy))
        return replace(self, before=replace(trips, vehicle=np.arange(len(trips))))


def are_vehicles_inside(boundary, xy):
    return shapely.contains_xy(boundary, xy).reshape(-1, FIXES_PER_VEHICLE).all(axis=1)


def get_failed_tests(offsets):
    return {verdict.name for verdict in run_jitter_tests(offsets) if not verdict.passed}


def jitter_with_rejection(scenario, boundary):
    """Resample each vehicle's offset until all its fixes stay inside `boundary`."""
    offset_xy = scenario.sample_disc_offsets()
    while not (is_inside := are_vehicles_inside(boundary, scenario.apply_offsets(offset_xy))).all():
        offset_xy = np.where(is_inside[:, None], offset_xy, scenario.sample_disc_offsets())
    return scenario.apply_offsets(offset_xy)


def jitter_with_clamping(scenario, box):
    """Clip each vehicle's offset, axis by axis, so that all its fixes stay inside `box`."""
    fix_xy = scenario.before.xy.reshape(-1, FIXES_PER_VEHICLE, 2)
    min_xy, max_xy = np.reshape(box.bounds, (2, 2))
    limits_xy = min_xy - fix_xy.min(axis=1), max_xy - fix_xy.max(axis=1)
    return scenario.apply_offsets(scenario.sample_disc_offsets().clip(*limits_xy))


def make_bounded_scenario(vehicle_count=4_000, seed=0):
    """Return a scenario and its square boundary, which a quarter of its vehicles could cross."""
    scenario = JitterScenario.from_vehicle_count(vehicle_count, seed, spread_m=150)
    box = shapely.box(*(scenario.center_xy - 100), *(scenario.center_xy + 100))
    return scenario.select_inside(box), box


def _jitter_with_uniform_radius(scenario):
    radius_m = scenario.rng.uniform(0, RADIUS_M, len(scenario))
    return scenario.apply_offsets(scenario.sample_bearings(radius_m))


def _jitter_in_degrees(scenario):
    offset_deg = np.repeat(scenario.sample_disc_offsets(), FIXES_PER_VEHICLE, axis=0) / 111_320
    return scenario.transform_lonlat(scenario.before.xy, lambda lonlat: lonlat + offset_deg)


def _jitter_in_square(scenario):
    unit_offsets = scenario.rng.uniform(-1, 1, (len(scenario), 2))
    return scenario.apply_offsets(unit_offsets * RADIUS_M / 2**0.5)


def _jitter_one_vehicle_per_fix(scenario):
    xy, fixes = scenario.apply_disc_jitter(), slice(FIXES_PER_VEHICLE)
    xy[fixes] = scenario.before.xy[fixes] + scenario.sample_disc_offsets()[fixes]
    return xy


def _jitter_one_vehicle_beyond_radius(scenario):
    return scenario.apply_offsets(
        np.vstack([[0, RADIUS_M + 0.5], scenario.sample_disc_offsets()[1:]])
    )


def _jitter_by_density(scenario):
    """Shrink the radius from 100% at the periphery to 80% at the center."""
    centroid_xy = scenario.before.xy.reshape(-1, FIXES_PER_VEHICLE, 2).mean(axis=1)
    distance_rank = compute_norms(centroid_xy - scenario.center_xy).argsort().argsort() / len(
        scenario
    )
    return scenario.apply_disc_jitter(radius_m=RADIUS_M * (0.8 + 0.2 * distance_rank))


class JitterFault(NamedTuple):
    """The test that must fail, and a function from a scenario to faulty positions."""

    test_name: str
    apply: Callable


def _make_lattice_fault(quantize):
    return JitterFault(
        "lattice",
        lambda scenario: scenario.transform_lonlat(scenario.apply_disc_jitter(), quantize),
    )


def _make_rounding_fault(axis, decimals):
    is_rounded = np.arange(2) == axis
    return _make_lattice_fault(lambda lonlat: np.where(is_rounded, lonlat.round(decimals), lonlat))


FAULTS = {
    "uniform radius": JitterFault("radial_cdf", _jitter_with_uniform_radius),
    "10% short": JitterFault(
        "radial_cdf", lambda scenario: scenario.apply_disc_jitter(radius_m=0.9 * RADIUS_M)
    ),
    "no jitter": JitterFault("radial_cdf", lambda scenario: scenario.before.xy),
    "one offset outside the disc": JitterFault("radial_cdf", _jitter_one_vehicle_beyond_radius),
    "noise in degrees": JitterFault("bearing_uniformity", _jitter_in_degrees),
    "half-plane": JitterFault(
        "bearing_uniformity", lambda scenario: scenario.apply_disc_jitter(max_bearing=np.pi)
    ),
    "square jitter": JitterFault("independence", _jitter_in_square),
    "one vehicle jittered per fix": JitterFault("subject_stability", _jitter_one_vehicle_per_fix),
    **{
        f"{name} to {decimals} decimals": _make_rounding_fault(axis, decimals)
        for axis, name in enumerate(("lon", "lat"))
        for decimals in (3, 4, 5)
    },
    "tenths of an arc-second": _make_lattice_fault(
        lambda lonlat: (lonlat * 36_000).round() / 36_000
    ),
    "float32": _make_lattice_fault(lambda lonlat: lonlat.astype(np.float32).astype(float)),
    "5 m grid": JitterFault(
        "lattice", lambda scenario: (scenario.apply_disc_jitter() / 5).round() * 5
    ),
    "radius varying 20% with density": JitterFault("density_correlation", _jitter_by_density),
}
