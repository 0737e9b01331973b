"""The shared Matplotlib style, and the maps that several pages show."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.trips import Trips

# A colorblind-safe palette.
REAL_COLOR = "#0072b2"
SYNTHETIC_COLOR = "#d55e00"
BASELINE_COLOR = "#6b7280"
_ROAD_COLOR = "#c9ced6"
_DENSITY_CELLS_PER_AXIS = 220


def create_subplots(
    column_count: int = 1, row_count: int = 1, *, height: float = 3.2
) -> tuple[Figure, list[Axes]]:
    """Create a page-wide figure with rows of `height` inches; return its axes in row-major order.

    It bypasses pyplot, so it needs no display and need not be closed.
    """
    figure = Figure(figsize=(10, height * row_count), dpi=130, layout="constrained")
    axes = list(figure.subplots(row_count, column_count, squeeze=False).flat)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize=9, color=BASELINE_COLOR)
    return figure, axes


def draw_roads(ax: Axes, network: RoadNetwork, bounds: tuple[Floats, Floats] | None = None) -> None:
    """Draw `network` as a base map with a scale bar: all of it, or between the corners `bounds`."""
    road_xy = join_with_nan(network.point_offsets, network.point_xy)
    ax.plot(*road_xy.T, color=_ROAD_COLOR, lw=0.35, zorder=0)
    (west, south), (east, north) = bounds or _compute_map_bounds(network)
    ax.set(xlim=(west, east), ylim=(south, north), aspect="equal")
    ax.set_axis_off()
    scale_m = 10 ** np.floor(np.log10((east - west) / 3))
    left, bottom = west + 0.02 * (east - west), south + 0.02 * (north - south)
    ax.plot([left, left + scale_m], [bottom, bottom], color="black", lw=1.5)
    ax.annotate(
        f"{scale_m / 1000:g} km", (left, bottom), (0, 4), textcoords="offset points", size=8
    )


def draw_density(ax: Axes, network: RoadNetwork, xy: Floats) -> AxesImage:
    """Draw a heat map of `xy`, shape `(n, 2)`. Its color scale is fixed, so maps are comparable."""
    draw_roads(ax, network)
    min_xy, max_xy = _compute_map_bounds(network)
    cell_size_m = (max_xy - min_xy).max() / _DENSITY_CELLS_PER_AXIS
    column_count, row_count = shape = np.ceil((max_xy - min_xy) / cell_size_m).astype(int)
    cells = np.floor((xy - min_xy) / cell_size_m)
    column, row = cells[((cells >= 0) & (cells < shape)).all(axis=1)].astype(int).T
    counts = np.bincount(row * column_count + column, minlength=row_count * column_count)
    east, north = min_xy + shape * cell_size_m
    return ax.imshow(
        np.ma.masked_equal(counts.reshape(row_count, column_count), 0) / max(len(xy), 1),
        extent=(min_xy[0], east, min_xy[1], north),
        origin="lower",
        cmap="magma_r",
        norm=LogNorm(3e-6, 3e-3),
        interpolation="nearest",
        alpha=0.9,
    )


def draw_trips(
    ax: Axes, network: RoadNetwork, trips: Trips, color: str, max_trip_count: int = 40
) -> None:
    """Draw evenly spaced rows of `trips` over the roads, each with a marker at its origin."""
    draw_roads(ax, network)
    sample = trips.take(np.linspace(0, len(trips) - 1, min(max_trip_count, len(trips))).astype(int))
    ax.plot(*join_with_nan(sample.offsets, sample.xy).T, color=color, lw=0.9, alpha=0.85)
    ax.plot(*sample.origin_xy.T, "o", color=color, ms=2.5)


def plot_synthetic_maps(network: RoadNetwork, synthetic: Trips) -> Figure:
    """Plot the density of `synthetic` beside a sample of its trips. It shows no real data."""
    figure, (density_ax, trips_ax) = create_subplots(2, height=4.6)
    image = draw_density(density_ax, network, synthetic.xy)
    figure.colorbar(image, shrink=0.6, label="fraction of fixes in the cell")
    draw_trips(trips_ax, network, synthetic, SYNTHETIC_COLOR)
    density_ax.set_title("Density of synthetic fixes")
    trips_ax.set_title("Sample of synthetic trips")
    return figure


def join_with_nan(offsets: Ints, xy: Floats) -> Floats:
    """Join polylines with NaN separators. One such line draws far faster than a collection."""
    return np.insert(xy.astype(float), offsets[1:-1], np.nan, axis=0)


def _compute_map_bounds(network: RoadNetwork) -> tuple[Floats, Floats]:
    min_xy, max_xy = network.point_xy.min(axis=0), network.point_xy.max(axis=0)
    margin_m = 0.02 * (max_xy - min_xy).max()
    return min_xy - margin_m, max_xy + margin_m
