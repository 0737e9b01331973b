"""The datasheet's figures. They show synthetic trips and the public map only."""

import math

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm
from matplotlib.figure import Figure

from ghostfleet_assets.accuracy.fleet_traffic import PERIOD_HOURS
from ghostfleet_assets.accuracy.traffic import RoadTraffic
from ghostfleet_assets.core import calendar, ragged
from ghostfleet_assets.core.arrays import Bools, Floats
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.prior.model.network_features import get_grid_cells
from ghostfleet_assets.reports.plotting import (
    BASELINE_COLOR,
    SYNTHETIC_COLOR,
    create_subplots,
    draw_roads,
    join_with_nan,
)

_MAP_HEIGHT_INCHES = 5.0
_FLOW_COUNT = 60
_CELLS_PER_SIDE = 9
MIN_TIMED_COUNT = 10
_SPEED_PERCENT_BOUNDS = (0, 30, 40, 50, 60, 75, 100)


def plot_flow_maps(
    network: RoadNetwork, trips: Trips, traffic: RoadTraffic, expansion_factor: float
) -> Figure:
    """Plot the largest flows between grid cells, beside the rides on each road."""
    figure, (flow_axes, road_axes) = create_subplots(2, height=_MAP_HEIGHT_INCHES)
    _draw_largest_flows(flow_axes, network, trips, expansion_factor)
    volumes = expansion_factor * traffic.sum_bins().volumes
    # Half decades, of which the highest holds the busiest road.
    top = math.floor(2 * math.log10(max(float(volumes.max()), 100) / 1.5))
    bounds = [(1, 3)[step % 2] * 10 ** (step // 2) for step in range(max(top - 4, 0), top + 1)]
    classes = np.searchsorted(bounds, volumes, "right") - 1
    draw_roads(road_axes, network)
    for index, bound in enumerate(bounds):
        level = (index + 1) / len(bounds)
        color = colormaps["magma_r"](0.1 + 0.8 * level)
        _draw_edges(
            road_axes, network, classes == index, color, 0.3 + 1.7 * level**2, f"{bound:,}+"
        )
    road_axes.set_anchor("N")
    flow_axes.set_anchor("N")
    _add_legend(road_axes, len(bounds))
    road_axes.set_title("Rides on each road, by direction")
    return figure


def plot_congestion_maps(network: RoadNetwork, trips: Trips, traffic: RoadTraffic) -> Figure:
    """Plot speeds relative to free flow, over the whole day and in the period with most delay."""
    delays_s = traffic.travel_times_s - traffic.timed_counts * network.edge_free_flow_s[:, None]
    period = int(delays_s.sum(axis=0).argmax())
    hours = f"{period * PERIOD_HOURS:02}:00 to {(period + 1) * PERIOD_HOURS:02}:00"
    parts = {
        "All day": traffic.sum_bins(),
        f"Most delay: {hours}": traffic.sum_bins(np.array([period])),
    }
    figure, all_axes = create_subplots(2, height=_MAP_HEIGHT_INCHES)
    class_count = len(_SPEED_PERCENT_BOUNDS) - 1
    colors = colormaps["RdYlBu"].resampled(class_count)
    for axes, (title, part) in zip(all_axes, parts.items(), strict=True):
        percent = (
            100 * part.compute_speeds_kmh(network.edge_length_m) / (3.6 * network.edge_speed_mps)
        )
        classes = np.searchsorted(_SPEED_PERCENT_BOUNDS[1:-1], percent, "right")
        draw_roads(axes, network, _compute_busy_bounds(trips))
        for index in reversed(range(class_count)):
            is_drawn = (classes == index) & (part.timed_counts >= MIN_TIMED_COUNT)
            _draw_edges(axes, network, is_drawn, colors(index), 0.9)
        axes.set_title(title)
    figure.colorbar(
        ScalarMappable(BoundaryNorm(_SPEED_PERCENT_BOUNDS, class_count), colors),
        ax=all_axes,
        location="bottom",
        shrink=0.45,
        aspect=35,
        pad=0.02,
        label="mean speed, in percent of the free-flow speed",
    )
    return figure


def plot_demand_by_date(trips: Trips, timezone: str, expansion_factor: float) -> Figure:
    """Plot the rides that start on each local date, beside those in each of its hours."""
    hours = (calendar.to_local_s(trips.start_s, timezone) // calendar.HOUR_S).astype(np.int64)
    days = np.arange(hours.min() // 24, hours.max() // 24 + 1)
    counts = np.bincount(hours - 24 * days[0], minlength=24 * len(days)).reshape(-1, 24)
    rides = expansion_factor * counts
    figure, (day_axes, hour_axes) = create_subplots(2, height=3.0)
    is_weekend = calendar.get_weekday(days) >= 5
    kinds = (
        ("Monday to Friday", ~is_weekend, SYNTHETIC_COLOR),
        ("weekend", is_weekend, BASELINE_COLOR),
    )
    # Matplotlib's date numbers are also days since 1970.
    for label, is_kind, color in kinds:
        if is_kind.any():
            day_axes.bar(days[is_kind], rides[is_kind].sum(axis=1), color=color, label=label)
    day_axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, fontsize=9)
    day_axes.set(ylabel="rides per day")
    extent = (days[0] - 0.5, days[-1] + 0.5, 0, 24)
    image = hour_axes.imshow(
        rides.T, "magma_r", vmin=0, origin="lower", aspect="auto", extent=extent
    )
    figure.colorbar(image, label="rides per hour")
    hour_axes.set(ylabel="local hour", yticks=range(0, 25, 6))
    for axes in (day_axes, hour_axes):
        step = math.ceil(len(days) / 5) if len(days) <= 10 else 7 * math.ceil(len(days) / 35)
        ticks = days[::step].tolist()
        axes.set_xticks(ticks, [f"{calendar.to_date(day):%a\n%d %b}" for day in ticks])
    return figure


def plot_histograms(trips: Trips, timezone: str) -> Figure:
    """Plot the trips by hour of departure, by length and by duration."""
    figure, (hour_axes, *other_axes) = create_subplots(3, height=2.6)
    departure_hours = calendar.to_local_s(trips.start_s, timezone) / calendar.HOUR_S % 24
    hour_axes.stairs(
        *np.histogram(departure_hours, 24, range=(0, 24)), fill=True, color=SYNTHETIC_COLOR
    )
    hour_axes.set(
        xlabel="local hour of departure", ylabel="synthetic rides", xticks=range(0, 25, 6)
    )
    metrics = {"length (km)": trips.length_m / 1000, "duration (minutes)": trips.duration_s / 60}
    for axes, (label, values) in zip(other_axes, metrics.items(), strict=True):
        upper_limit = np.quantile(values, 0.995)
        # Durations cluster at multiples of the feed's interval, so finer bins would alias.
        bin_width = math.ceil(upper_limit / 40) if upper_limit > 15 else 0.25
        bin_edges = np.arange(0, upper_limit + bin_width, bin_width)
        axes.stairs(*np.histogram(values, bin_edges), fill=True, color=SYNTHETIC_COLOR)
        axes.set(xlabel=label)
    return figure


def _compute_busy_bounds(trips: Trips) -> tuple[Floats, Floats]:
    """Return the corners of a square around most trip ends. It may be a small part of the map."""
    ends_xy = np.vstack([trips.origin_xy, trips.destination_xy])
    min_xy, max_xy = np.quantile(ends_xy, [0.05, 0.95], axis=0)
    center_xy, radius_m = (min_xy + max_xy) / 2, max(0.6 * (max_xy - min_xy).max(), 500)
    return center_xy - radius_m, center_xy + radius_m


def _draw_largest_flows(
    axes: Axes, network: RoadNetwork, trips: Trips, expansion_factor: float
) -> None:
    bounds = _compute_busy_bounds(trips)
    cell_size_m = 500 * math.ceil(np.ptp(bounds, axis=0)[0] / _CELLS_PER_SIDE / 500)
    ends_xy = np.vstack([trips.origin_xy, trips.destination_xy])
    cells = get_grid_cells(ends_xy, cell_size_m)
    centers_xy = ragged.compute_group_means(cells, ends_xy)
    first, second = np.sort(cells.reshape(2, -1), axis=0)
    pairs, counts = np.unique(
        (first * len(centers_xy) + second)[first != second], return_counts=True
    )
    draw_roads(axes, network, bounds)
    axes.set_title(f"Largest flows between {cell_size_m / 1000:g} km cells, both ways")
    rows = np.argsort(counts)[-_FLOW_COUNT:]
    for row in rows:
        line_xy = centers_xy[list(divmod(pairs[row], len(centers_xy)))]
        is_labeled = row in (rows[0], rows[-1])
        axes.plot(
            *line_xy.T,
            color=SYNTHETIC_COLOR,
            alpha=0.65,
            lw=6 * counts[row] / counts[rows[-1]],
            solid_capstyle="round",
            label=f"{expansion_factor * counts[row]:,.0f} rides" if is_labeled else None,
        )
    if len(rows):
        _add_legend(axes, 2)


def _draw_edges(
    axes: Axes,
    network: RoadNetwork,
    is_drawn: Bools,
    color: tuple[float, ...],
    width: float,
    label: str | None = None,
) -> None:
    offsets, points = ragged.take_rows(network.point_offsets, is_drawn)
    axes.plot(
        *join_with_nan(offsets, network.point_xy[points]).T, color=color, lw=width, label=label
    )


def _add_legend(axes: Axes, column_count: int) -> None:
    axes.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=column_count,
        frameon=False,
        fontsize=9,
        handlelength=1.5,
        columnspacing=1,
    )
