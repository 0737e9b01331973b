"""Jitter: translates each synthetic vehicle by one random offset. It adds no privacy.

Every distribution is an isotropic one of scale 1, followed by a linear map per vehicle. Sampling
and the radial CDF are implemented independently, so that the jitter tests detect a bug in either.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import stats
from scipy.spatial import KDTree

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.trips import Trips
from ghostfleet_resources.cpus import get_cpu_count
from ghostfleet_resources.settings.export import JitterSettings

_MAX_NEIGHBORS = 50
_MIN_RADIUS_FRACTION = 0.25
"""The fraction of `radius_m` that "density_scaled" applies where vehicles are densest."""
_UNBOUNDED_RADIAL_DISTRIBUTIONS = {"gaussian": stats.rayleigh, "laplace": stats.gamma(2)}
_DISC_RADIAL_DISTRIBUTION = stats.powerlaw(2)


@dataclass(frozen=True)
class JitterDistribution:
    """The distribution of each vehicle's offset.

    Attributes:
        settings: The declared distribution.
        scale_m: Shape `(vehicle_count,)`. Each vehicle's radius or scale parameter.
    """

    settings: JitterSettings
    scale_m: Floats

    @classmethod
    def from_settings(cls, settings: JitterSettings, centroid_xy: Floats) -> Self:
        """Build the distribution for vehicles at `centroid_xy`, shape `(vehicle_count, 2)`."""
        radius_fraction = np.ones(len(centroid_xy))
        if settings.law == "density_scaled":
            distance_m = compute_knn_distance_m(centroid_xy)
            relative_distance = distance_m / np.quantile(distance_m, 0.75)
            radius_fraction = np.clip(relative_distance, _MIN_RADIUS_FRACTION, 1)
        return cls(settings, settings.radius_m * radius_fraction)

    @property
    def is_bounded(self) -> bool:
        """Whether offsets have a maximum length."""
        return self.settings.law not in _UNBOUNDED_RADIAL_DISTRIBUTIONS

    @property
    def radial_distribution(self) -> stats.rv_continuous:
        """The distribution of an offset's length after `standardize_offsets`."""
        return _UNBOUNDED_RADIAL_DISTRIBUTIONS.get(self.settings.law, _DISC_RADIAL_DISTRIBUTION)

    def sample_offsets(self, rng: np.random.Generator) -> Floats:
        """Return one offset per vehicle, shape `(vehicle_count, 2)`, in meters."""
        vehicle_count = len(self.scale_m)
        match self.settings.law:
            case "gaussian":
                return self.scale_offsets(rng.standard_normal((vehicle_count, 2)))
            case "laplace":
                radius = rng.exponential(size=(2, vehicle_count)).sum(axis=0)
            case _:
                radius = np.sqrt(rng.random(vehicle_count))
        return self.scale_offsets(polar_to_xy(radius, rng.uniform(0, 2 * np.pi, vehicle_count)))

    def scale_offsets(self, standardized_xy: Floats) -> Floats:
        """Map isotropic offsets of scale 1, shape `(..., vehicle_count, 2)`, to meters."""
        return standardized_xy @ self._anisotropy_matrix * self.scale_m[:, None]

    def standardize_offsets(self, offset_xy: Floats) -> Floats:
        """Invert `scale_offsets`."""
        return offset_xy @ np.linalg.inv(self._anisotropy_matrix) / self.scale_m[:, None]

    def compute_contour_xy(self) -> Floats:
        """Return a ring, shape `(100, 2)`, that encloses all offsets, or 99% if unbounded."""
        probability = 1 if self.is_bounded else 0.99
        radius_m = self.settings.radius_m * self.radial_distribution.ppf(probability)
        circle_xy = polar_to_xy(np.full(100, radius_m), np.linspace(0, 2 * np.pi, 100))
        return circle_xy @ self._anisotropy_matrix

    @property
    def _anisotropy_matrix(self) -> Floats:
        if self.settings.law != "anisotropic":
            return np.eye(2)
        ratio, bearing = self.settings.axis_ratio, np.radians(self.settings.bearing_deg)
        major_axis = np.array([np.sin(bearing), np.cos(bearing)])
        matrix: Floats = ratio * np.eye(2) + (1 - ratio) * np.outer(major_axis, major_axis)
        return matrix


def apply_jitter(trips: Trips, settings: JitterSettings, rng: np.random.Generator) -> Trips:
    """Return `trips` with all fixes of each vehicle translated by one random offset."""
    vehicle_indices = get_fix_vehicle_indices(trips)
    centroid_xy = ragged.compute_group_means(vehicle_indices, trips.xy)
    offset_xy = JitterDistribution.from_settings(settings, centroid_xy).sample_offsets(rng)
    return replace(trips, xy=trips.xy + offset_xy[vehicle_indices])


def get_fix_vehicle_indices(trips: Trips) -> Ints:
    """Return each fix's vehicle, shape `(fix_count,)`, numbered consecutively from 0."""
    return np.repeat(np.unique(trips.vehicle, return_inverse=True)[1], trips.sizes)


def compute_knn_distance_m(centroid_xy: Floats) -> Floats:
    """Return each point's distance to its k-th nearest neighbor, an inverse measure of density.

    For `centroid_xy` of shape `(n, 2)`, k is about sqrt(n). Distances are at least 1 m.
    """
    neighbor_count = min(int(np.sqrt(len(centroid_xy) - 1)), _MAX_NEIGHBORS)
    distance_m, _ = KDTree(centroid_xy).query(
        centroid_xy, k=[neighbor_count + 1], workers=get_cpu_count()
    )
    clipped_m: Floats = np.maximum(distance_m[:, 0], 1)
    return clipped_m


def polar_to_xy(radius: Floats, bearing: Floats) -> Floats:
    """Return vectors of shape `(n, 2)`. `bearing` is in radians, clockwise from north."""
    xy: Floats = radius[:, None] * np.column_stack([np.sin(bearing), np.cos(bearing)])
    return xy


def compute_bearing(xy: Floats) -> Floats:
    """Return the bearings of `xy`, shape `(n, 2)`, in radians clockwise from north."""
    bearing: Floats = np.arctan2(xy[:, 0], xy[:, 1]) % (2 * np.pi)
    return bearing
