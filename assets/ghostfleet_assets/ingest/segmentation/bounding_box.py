"""The extent of the map. It is public, and never derived from the GPS."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ghostfleet_assets.core.arrays import Bools, Floats
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.projection import to_xy
from ghostfleet_resources.errors import InputError

_MARGIN_M = 100  # GPS error must not put a fix on the outermost road outside the box.
_MIN_FRACTION_INSIDE = 0.01


@dataclass(frozen=True)
class BoundingBox:
    """A rectangle in the projection `crs`, in meters."""

    crs: str
    min_xy: Floats
    max_xy: Floats

    @classmethod
    def from_network(cls, network: RoadNetwork) -> Self:
        """Build the box around every road, with a margin."""
        points = network.point_xy
        return cls(network.crs, points.min(axis=0) - _MARGIN_M, points.max(axis=0) + _MARGIN_M)

    def contains(self, xy: Floats, margin_m: float = 0) -> Bools:
        """Return whether each point of `xy`, shape `(n, 2)`, is within `margin_m` of the box."""
        (west, south), (east, north) = self.min_xy - margin_m, self.max_xy + margin_m
        x, y = xy.T
        is_inside: Bools = (x >= west) & (x <= east) & (y >= south) & (y <= north)
        return is_inside

    def require_overlap(self, sample_lonlat: Floats) -> None:
        """Raise `InputError` if almost none of a sample of the fixes is inside the box."""
        if self._compute_fraction_inside(sample_lonlat) >= _MIN_FRACTION_INSIDE:
            return
        if self._compute_fraction_inside(sample_lonlat[:, ::-1]) >= _MIN_FRACTION_INSIDE:
            raise InputError(
                "The fixes lie on the map only with longitude and latitude exchanged, so the axes "
                "are swapped. Set gps.swap_axes, or correct gps.columns.lon and gps.columns.lat."
            )
        raise InputError(
            f"Under {_MIN_FRACTION_INSIDE:.0%} of the fixes lie on the map. Either roads.source is "
            "a map of another city, or the coordinates are not degrees and gps.crs must be set."
        )

    def _compute_fraction_inside(self, lonlat: Floats) -> float:
        return float(np.mean(self.contains(to_xy(lonlat, self.crs))))
