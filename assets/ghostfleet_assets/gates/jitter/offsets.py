"""Reduces fixes to one observation per vehicle, because a vehicle's fixes share one offset."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.core.projection import to_lonlat
from ghostfleet_assets.core.trips import Trips, compute_norms
from ghostfleet_assets.export.jitter import (
    JitterDistribution,
    compute_bearing,
    compute_knn_distance_m,
    get_fix_vehicle_indices,
)
from ghostfleet_resources.settings.export import JitterSettings


@dataclass(frozen=True)
class VehicleOffsets:
    """The observed jitter. Arrays have shape `(vehicle_count,)`, or `(vehicle_count, 2)`.

    Under the declared distribution, `radial_quantile` and `bearing` are uniform and independent.

    Attributes:
        distribution: The declared distribution.
        offset_xy: The mean displacement of the vehicle's fixes, in meters.
        radial_quantile: The declared radial CDF at the offset.
        bearing: The direction of the standardized offset, in radians clockwise from north.
        max_deviation_m: The largest distance between a fix's displacement and `offset_xy`.
        knn_distance_m: An inverse measure of the local density of vehicles.
        first_fix_xy: The vehicle's first fix after jitter, in meters.
        first_fix_lonlat: The same position in degrees.
        outside_boundary_count: The number of vehicles moved outside a declared boundary.
        clamped_count: The number that lie on that boundary, if it is significant; otherwise 0.
    """

    distribution: JitterDistribution
    offset_xy: Floats
    radial_quantile: Floats
    bearing: Floats
    max_deviation_m: Floats
    knn_distance_m: Floats
    first_fix_xy: Floats
    first_fix_lonlat: Floats
    outside_boundary_count: int = 0
    clamped_count: int = 0

    def __len__(self) -> int:
        return len(self.offset_xy)

    @classmethod
    def from_positions(
        cls, before: Trips, after_xy: Floats, crs: str, settings: JitterSettings
    ) -> Self:
        """Measure the offsets from `before.xy` to `after_xy`, both of shape `(fix_count, 2)`."""
        vehicle_indices = get_fix_vehicle_indices(before)
        displacement_xy = after_xy - before.xy
        offset_xy = ragged.compute_group_means(vehicle_indices, displacement_xy)
        centroid_xy = ragged.compute_group_means(vehicle_indices, before.xy)
        max_deviation_m = np.zeros(len(offset_xy))
        deviation_m = compute_norms(displacement_xy - offset_xy[vehicle_indices])
        np.maximum.at(max_deviation_m, vehicle_indices, deviation_m)
        first_trips = np.unique(before.vehicle, return_index=True)[1]
        first_fix_xy = after_xy[before.offsets[first_trips]]
        distribution = JitterDistribution.from_settings(settings, centroid_xy)
        standardized_xy = distribution.standardize_offsets(offset_xy)
        return cls(
            distribution=distribution,
            offset_xy=offset_xy,
            radial_quantile=distribution.radial_distribution.cdf(compute_norms(standardized_xy)),
            bearing=compute_bearing(standardized_xy),
            max_deviation_m=max_deviation_m,
            knn_distance_m=compute_knn_distance_m(centroid_xy),
            first_fix_xy=first_fix_xy,
            first_fix_lonlat=to_lonlat(first_fix_xy, crs),
        )
