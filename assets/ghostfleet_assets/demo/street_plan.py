"""The demo city's street plan, as lines in meters from the city center."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import shapely
from shapely import affinity

from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.core.trips import compute_norms

HALF_EXTENT_M = np.array([4200.0, 3100.0])
DOWNTOWN_RADIUS_M = 1500
_CANVAS_HALF_WIDTH_M = 9000
# A street extends past the road at which it ends, so that rounding cannot leave a gap.
_OVERSHOOT_M = 1


@dataclass(frozen=True)
class Street:
    """A street's center line and road class. A one-way street runs in the line's direction."""

    line: shapely.LineString
    road_class: str
    is_one_way: bool = False


def generate_streets(rng: np.random.Generator) -> list[Street]:
    """Generate a ring road and Voronoi districts, each with a grid, around a river and parks.

    The ring road and the avenues between the districts come first in the result.
    """
    boundary = _sample_irregular_ellipse(rng, np.zeros(2), HALF_EXTENT_M, roughness=0.05)
    ring = boundary.buffer(320).simplify(3)
    river = _sample_river(rng)
    parks = [
        _sample_irregular_ellipse(rng, center, rng.uniform(230, 420, 2), roughness=0.1)
        for center in _sample_spiral_points(rng, 5)[1:]
    ]
    land = boundary.difference(shapely.union_all([river.buffer(130), *parks])).simplify(3)

    centers = _sample_spiral_points(rng, 15)
    sites = shapely.MultiPoint(centers)
    canvas = shapely.box(*[-_CANVAS_HALF_WIDTH_M] * 2, *[_CANVAS_HALF_WIDTH_M] * 2)
    borders = shapely.voronoi_polygons(sites, extend_to=canvas, only_edges=True)
    districts = shapely.voronoi_polygons(sites, extend_to=canvas, ordered=True)

    streets = [Street(line, "trunk") for line in _get_lines(ring.boundary)]
    streets += [Street(line, "primary") for line in _clip_lines(borders, ring)]
    streets += [Street(line, "tertiary") for line in _get_lines(land.boundary)]
    for center, district in zip(centers, districts.geoms, strict=True):
        streets += _generate_grid(rng, center, district.intersection(land))
    return streets


def _sample_spiral_points(rng: np.random.Generator, count: int) -> Floats:
    """Sample `(count, 2)` evenly spread points on a Fermat spiral, the first near the center."""
    indices = np.arange(count)
    angles = indices * np.pi * (3 - np.sqrt(5)) + rng.uniform(0, 2 * np.pi)
    spiral = np.sqrt(indices / count)[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    points: Floats = 0.9 * HALF_EXTENT_M * spiral + rng.normal(0, 120, (count, 2))
    return points


def _sample_irregular_ellipse(
    rng: np.random.Generator, center: Floats, radii_m: Floats, *, roughness: float
) -> shapely.Polygon:
    angles = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    noise = sum(np.sin(frequency * angles + rng.uniform(0, 2 * np.pi)) for frequency in (2, 3, 5))
    ellipse = np.column_stack([np.cos(angles), np.sin(angles)]) * radii_m
    return shapely.Polygon(center + ellipse * (1 + roughness * np.asarray(noise))[:, None])


def _sample_river(rng: np.random.Generator) -> shapely.LineString:
    x = np.linspace(-_CANVAS_HALF_WIDTH_M, _CANVAS_HALF_WIDTH_M, 200)
    meander_m = 520 * np.sin(x / 950 + rng.uniform(0, 2 * np.pi)) + 110 * np.sin(x / 420)
    return shapely.LineString(np.column_stack([x, 0.22 * x - 750 + meander_m]))


def _generate_grid(
    rng: np.random.Generator, center: Floats, area: shapely.Geometry
) -> Iterator[Street]:
    """Generate a district's grid, whose blocks grow with the distance from the city center.

    Downtown side streets are one-way, in alternating directions.
    """
    center_distance_m = float(compute_norms(center))
    angle_deg, amplitude_m = rng.uniform(0, 90), rng.uniform(0, 0.03) * center_distance_m
    x = np.linspace(-2600, 2600, 53)
    for rotation_deg, spacing_factor in ((0, 1.0), (90, rng.uniform(1.1, 1.6))):
        spacing_m = (115 + 0.028 * center_distance_m) * spacing_factor
        for index in range(-20, 21):
            points = np.column_stack([x, index * spacing_m + amplitude_m * np.sin(x / 450)])
            line = shapely.LineString(center + points[:: 1 if index % 2 else -1]).simplify(2)
            line = affinity.rotate(line, angle_deg + rotation_deg, origin=tuple(center))
            is_main_road = index % 5 == 0
            is_one_way = center_distance_m < DOWNTOWN_RADIUS_M and not is_main_road
            for clipped in _clip_lines(line, area):
                yield Street(clipped, "secondary" if is_main_road else "residential", is_one_way)


def _clip_lines(lines: shapely.Geometry, area: shapely.Geometry) -> list[shapely.LineString]:
    return _get_lines(lines.intersection(area.buffer(_OVERSHOOT_M, join_style="mitre")))


def _get_lines(geometry: shapely.Geometry) -> list[shapely.LineString]:
    return [line for line in shapely.get_parts(geometry) if line.length > 0]
