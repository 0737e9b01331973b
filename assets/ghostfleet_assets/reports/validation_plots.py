"""The figures of the validation report. `real` is always the held-out trips."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.gates.measuring import subsample_indices
from ghostfleet_assets.gates.membership.dcr import (
    MAX_DISTANCE_M,
    DistanceToClosestRecord,
    TrainingDistances,
)
from ghostfleet_assets.gates.utility.fidelity import (
    REGIONS_PER_AXIS,
    compute_outflow,
    compute_region_edges,
    compute_speeds_mps,
)
from ghostfleet_assets.gates.utility.strata import MobilityMeasures
from ghostfleet_assets.reports.plotting import (
    REAL_COLOR,
    SYNTHETIC_COLOR,
    create_subplots,
    draw_density,
    draw_trips,
)

_SERIES_STYLES = (("Real (held out)", REAL_COLOR), ("Synthetic", SYNTHETIC_COLOR))
_REGION_NAMES = (
    *("North-west", "North", "North-east"),
    *("West", "Centre", "East"),
    *("South-west", "South", "South-east"),
)
_BIN_COUNT = 40


def plot_dcr(dcr: DistanceToClosestRecord) -> Figure:
    """Plot the CDFs of the distance to the closest training trip and training fix."""
    figure, (trips_ax, fixes_ax) = create_subplots(2)
    _draw_distance_cdfs(trips_ax, dcr.trips, "trip", np.geomspace(1, MAX_DISTANCE_M, 200))
    _draw_distance_cdfs(fixes_ax, dcr.fixes, "fix", np.geomspace(0.1, 100, 200))
    trips_ax.legend(frameon=False, loc="upper left")
    return figure


def plot_density(real: Trips, synthetic: Trips, network: RoadNetwork) -> Figure:
    """Plot heat maps of equally many real and synthetic fixes."""
    figure, axes = create_subplots(2, height=4.6)
    fix_count = min(len(real.xy), len(synthetic.xy))
    for ax, trips, (label, _) in zip(axes, (real, synthetic), _SERIES_STYLES, strict=True):
        image = draw_density(ax, network, trips.xy[subsample_indices(len(trips.xy), fix_count)])
        ax.set_title(label)
    figure.colorbar(
        image, ax=axes, shrink=0.6, label="Fraction of fixes", format=FuncFormatter(_format_percent)
    )
    return figure


def plot_trips(real: Trips, synthetic: Trips, network: RoadNetwork) -> Figure:
    """Plot a sample of real trips beside a sample of synthetic trips."""
    figure, axes = create_subplots(2, height=4.8)
    for ax, trips, (label, color) in zip(axes, (real, synthetic), _SERIES_STYLES, strict=True):
        draw_trips(ax, network, trips, color)
        ax.set_title(label)
    return figure


def plot_distributions(real: Trips, synthetic: Trips, timezone: str) -> Figure:
    """Plot real and synthetic histograms of eight trip and vehicle-day quantities."""
    figure, axes = create_subplots(4, 2, height=2.4)
    real_values = _get_values_by_label(real, timezone)
    synthetic_values = _get_values_by_label(synthetic, timezone)
    for ax, label in zip(axes, real_values, strict=True):
        _draw_histograms(ax, real_values[label], synthetic_values[label])
        ax.set_xlabel(label, size=9)
    _add_legend(figure, axes[0])
    return figure


def plot_outflow(real: Trips, synthetic: Trips, timezone: str) -> Figure:
    """Plot departures by hour, with one subplot per region, arranged as on a map."""
    figure, axes = create_subplots(REGIONS_PER_AXIS, REGIONS_PER_AXIS, height=1.8)
    region_edges = compute_region_edges(real)
    for trips, (label, color) in zip((real, synthetic), _SERIES_STYLES, strict=True):
        outflow = compute_outflow(trips, region_edges, timezone)
        north_first = outflow.reshape(REGIONS_PER_AXIS, -1, 24)[::-1].reshape(-1, 24)
        for ax, fractions in zip(axes, north_first, strict=True):
            ax.plot(np.arange(24) + 0.5, fractions, color=color, label=label)
    for ax, region_name in zip(axes, _REGION_NAMES, strict=True):
        ax.set(xlim=(0, 24), xticks=range(0, 25, 6), ylim=(0, None))
        ax.set_title(region_name, size=10)
        ax.yaxis.set_major_formatter(_format_percent)
    figure.supxlabel("Hour of the day", size=10)
    figure.supylabel("Fraction of all departures", size=10)
    _add_legend(figure, axes[0])
    return figure


def _get_values_by_label(trips: Trips, timezone: str) -> dict[str, Floats]:
    mobility = MobilityMeasures.from_trips(trips, timezone)
    return {
        "Displacement (jump), km": trips.displacement_m / 1000,
        "Trip length, km": trips.length_m / 1000,
        "Trip duration, min": trips.duration_s / 60,
        "Speed between fixes, km/h": compute_speeds_mps(trips) * 3.6,
        "Wait for the next trip, min": mobility.wait_s.values / 60,
        "Daily radius of gyration, km": mobility.gyration_m.values / 1000,
        "Trips per vehicle-day": mobility.gyration_m.daily_trip_count.astype(float),
        "Fixes per trip": trips.sizes.astype(float),
    }


def _draw_histograms(ax: Axes, real: Floats, synthetic: Floats) -> None:
    quantiles = [float(np.quantile(values, 0.97)) for values in (real, synthetic) if len(values)]
    max_value = max([*quantiles, 0.1])
    # Counts and whole minutes would alias in bins of fractional width.
    use_integer_bins = max_value > _BIN_COUNT / 3 or (real % 1 == 0).all()
    bin_width = np.ceil(max_value / _BIN_COUNT) if use_integer_bins else max_value / _BIN_COUNT
    edges = np.arange(-0.5 * use_integer_bins, max_value + bin_width, bin_width)
    for values, (label, color) in zip((real, synthetic), _SERIES_STYLES, strict=True):
        fractions = np.histogram(values, edges)[0] / max(len(values), 1)
        is_filled = color == REAL_COLOR
        alpha = 0.4 if is_filled else 1
        ax.stairs(fractions, edges, color=color, label=label, fill=is_filled, alpha=alpha, lw=1.5)
    ax.yaxis.set_major_formatter(_format_percent)
    ax.locator_params(nbins=4)


def _draw_distance_cdfs(
    ax: Axes, distances: TrainingDistances, record_label: str, grid_m: Floats
) -> None:
    series_m = distances.held_out_m, distances.synthetic_m
    for distance_m, (label, color) in zip(series_m, _SERIES_STYLES, strict=True):
        cdf = np.searchsorted(np.sort(distance_m), grid_m, "right") / len(distance_m)
        ax.plot(grid_m, np.where(cdf > 0, cdf, np.nan), color=color, label=label)
    ax.set(xscale="log", yscale="log", xlim=grid_m[[0, -1]], ylim=(5e-4, 1.2))
    ax.set(
        xlabel=f"Distance to the closest training {record_label}, m", ylabel="Cumulative fraction"
    )
    ax.xaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_major_formatter(_format_percent)


def _add_legend(figure: Figure, ax: Axes) -> None:
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False
    )


def _format_percent(fraction: float, _tick_index: float) -> str:
    return f"{fraction * 100:.3g}%"
