"""Transformations by which a faulty generator might copy training trips."""

from dataclasses import replace

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.core.linear_referencing import locate_along_routes
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.core.trips import Trips

_GPS_NOISE_M = 4


def translate_randomly(trips: Trips, radius_m: float, rng: np.random.Generator) -> Trips:
    """Translate each trip by an offset that is uniform on a disc, and delay it by up to a day."""
    unit_offsets = np.sqrt(rng.random(len(trips))) * np.exp(2j * np.pi * rng.random(len(trips)))
    offset_xy = radius_m * np.column_stack([unit_offsets.real, unit_offsets.imag])
    delay_s = rng.integers(86_400, size=len(trips))
    return replace(
        trips,
        xy=trips.xy + np.repeat(offset_xy, trips.sizes, axis=0),
        time_s=trips.time_s + np.repeat(delay_s, trips.sizes),
    )


def add_gps_noise(trips: Trips, noise_m: float, rng: np.random.Generator) -> Trips:
    """Add independent Gaussian noise with standard deviation `noise_m` to each coordinate."""
    return replace(trips, xy=trips.xy + rng.normal(0, noise_m, trips.xy.shape))


def resample_polylines(trips: Trips, rng: np.random.Generator) -> Trips:
    """Interpolate new fixes on the straight lines between the original ones."""
    indices = _sample_fractional_indices(trips, rng)
    xy = [np.interp(indices, np.arange(len(indices)), axis) for axis in trips.xy.T]
    return replace(trips, xy=np.column_stack(xy))


def resample_routes(routed: RoutedTrips, network: RoadNetwork, rng: np.random.Generator) -> Trips:
    """Generate new noisy fixes on the same routes, between the same origins and destinations."""
    trips, length_m = routed.trips, network.edge_length_m
    indices = _sample_fractional_indices(trips, rng)
    along_m = np.interp(indices, np.arange(len(indices)), routed.along_m)
    edge, fraction, _ = locate_along_routes(
        routed.routes, trips.offsets, along_m, input_weights=length_m, output_weights=length_m
    )
    xy = network.locate_on_edges(edge, fraction * length_m[edge])[0]
    return add_gps_noise(replace(trips, xy=xy), _GPS_NOISE_M, rng)


def _sample_fractional_indices(trips: Trips, rng: np.random.Generator) -> Floats:
    """Return each fix's index, perturbed by up to 0.5 unless it is a trip's first or last."""
    is_interior = (
        ragged.get_indices_in_row(trips.offsets) % np.repeat(trips.sizes - 1, trips.sizes) > 0
    )
    return np.arange(len(is_interior)) + is_interior * rng.uniform(-0.5, 0.5, len(is_interior))
