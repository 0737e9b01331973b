"""Tests jitter that was kept inside a boundary by rejection sampling.

Near the boundary, rejection sampling truncates the declared distribution. Each such vehicle's
offset is therefore ranked among the reference offsets that would also have been accepted: first
by length, then by bearing at that length. Under correct jitter these ranks are uniform and
independent, so the same six tests apply. Clamping is detected separately: it leaves more vehicles
on the boundary than the reference offsets do.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from scipy.stats import poisson

from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.trips import Trips, compute_norms
from ghostfleet_assets.export.jitter import get_fix_vehicle_indices, polar_to_xy
from ghostfleet_assets.gates.jitter.offsets import VehicleOffsets
from ghostfleet_resources.errors import InputError

_REFERENCE_COUNT = 99
_CLAMPING_SIGNIFICANCE_LEVEL = 1e-5
_TOLERANCE_M = 0.2


def read_boundary(file: Path, crs: str) -> shapely.Geometry:
    """Return the union of the polygons in `file`, projected to `crs`."""
    import geopandas

    try:
        geometries = geopandas.read_file(file).geometry.to_crs(crs).make_valid()
    except (RuntimeError, ValueError, AttributeError) as error:
        raise InputError(
            f"Boundary {file} cannot be read. Use a GeoJSON, GeoPackage or shapefile with a CRS."
        ) from error
    boundary = geometries[geometries.area > 0].union_all()
    if boundary.is_empty:
        raise InputError(f"Boundary {file} contains no polygon.")
    return boundary


def condition_on_boundary(
    offsets: VehicleOffsets, before: Trips, after_xy: Floats, boundary: shapely.Geometry
) -> VehicleOffsets:
    """Return `offsets` with quantiles and bearings conditional on staying inside `boundary`.

    The result also counts the vehicles that left the boundary or were clamped to it.
    """
    if not shapely.contains_xy(boundary, before.xy).any():
        raise InputError("No fix lies inside the boundary. Check that it covers the same area.")
    vehicle_indices, rng = get_fix_vehicle_indices(before), np.random.default_rng(0)
    radius_m = offsets.distribution.settings.radius_m
    max_offset_m = radius_m * offsets.distribution.radial_distribution.ppf(1 - 1e-6)
    is_near_boundary = ~shapely.contains_xy(boundary.buffer(-1.1 * max_offset_m), before.xy)
    vehicles, fix_vehicles = np.unique(vehicle_indices[is_near_boundary], return_inverse=True)
    distribution = replace(offsets.distribution, scale_m=offsets.distribution.scale_m[vehicles])
    fixes = _BoundaryFixes(before.xy[is_near_boundary], fix_vehicles)

    # In these arrays, row 0 is the observation and the other rows are the references.
    references = (distribution.sample_offsets(rng) for _ in range(_REFERENCE_COUNT))
    offset_xy = np.array([offsets.offset_xy[vehicles], *references])
    radii = compute_norms(distribution.standardize_offsets(offset_xy))
    is_accepted = fixes.mask_offsets_within(boundary, offset_xy)
    reference_bearings = rng.uniform(0, 2 * np.pi, (_REFERENCE_COUNT, len(vehicles)))
    bearings = np.vstack([offsets.bearing[vehicles], reference_bearings])
    rotated_xy = np.array(
        [distribution.scale_offsets(polar_to_xy(radii[0], row)) for row in bearings]
    )

    radial_quantile, bearing = offsets.radial_quantile.copy(), offsets.bearing.copy()
    radial_quantile[vehicles] = _compute_randomized_ranks(radii, is_accepted, rng)
    is_rotation_accepted = fixes.mask_offsets_within(boundary, rotated_xy)
    bearing[vehicles] = 2 * np.pi * _compute_randomized_ranks(bearings, is_rotation_accepted, rng)

    clamped_count = max(
        _count_clamped(
            ~fixes.mask_offsets_within(boundary.buffer(-width_m), offset_xy), is_accepted
        )
        for width_m in (_TOLERANCE_M, radius_m / 10)
    )
    is_outside = ~shapely.contains_xy(boundary.buffer(_TOLERANCE_M), after_xy)
    return replace(
        offsets,
        radial_quantile=radial_quantile,
        bearing=bearing,
        outside_boundary_count=len(np.unique(vehicle_indices[is_outside])),
        clamped_count=clamped_count,
    )


@dataclass(frozen=True)
class _BoundaryFixes:
    """The fixes that an offset could move across the boundary, and each one's vehicle index."""

    xy: Floats
    vehicle: Ints

    def mask_offsets_within(self, area: shapely.Geometry, offset_xy: Floats) -> Bools:
        """Return whether each offset keeps all fixes of its vehicle inside `area`.

        `offset_xy` has shape `(sample_count, vehicle_count, 2)`; the result drops the last axis.
        """
        is_within = np.ones(offset_xy.shape[:2], dtype=bool)
        for row, sample_xy in zip(is_within, offset_xy, strict=True):
            is_outside = ~shapely.contains_xy(area, self.xy + sample_xy[self.vehicle])
            row[self.vehicle[is_outside]] = False
        return is_within


def _compute_randomized_ranks(
    values: Floats, is_accepted: Bools, rng: np.random.Generator
) -> Floats:
    """Return the rank of row 0 among the accepted references, uniform on (0, 1) under the null."""
    smaller_count = np.sum((values[1:] < values[0]) & is_accepted[1:], axis=0)
    accepted_count = is_accepted[1:].sum(axis=0)
    ranks: Floats = (smaller_count + rng.random(len(smaller_count))) / (accepted_count + 1)
    return ranks


def _count_clamped(is_in_strip: Bools, is_accepted: Bools) -> int:
    """Return the number of vehicles in a strip along the boundary if it is significant, else 0."""
    is_counted = np.vstack([np.ones_like(is_accepted[0]), is_accepted[1:]])
    expected_count = np.sum(np.sum(is_in_strip & is_counted, axis=0) / is_counted.sum(axis=0))
    observed_count = int(is_in_strip[0].sum())
    p_value = poisson.sf(observed_count - 1, expected_count)
    return observed_count if p_value < _CLAMPING_SIGNIFICANCE_LEVEL else 0
