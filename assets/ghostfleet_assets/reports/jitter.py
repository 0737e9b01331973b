"""Renders the jitter report."""

from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.projections import PolarAxes

from ghostfleet_assets.core.trips import compute_norms
from ghostfleet_assets.gates.jitter.files import JitterResult
from ghostfleet_assets.gates.jitter.offsets import VehicleOffsets
from ghostfleet_assets.gates.jitter.statistics import KS_LIMIT, sample_reference_offsets
from ghostfleet_assets.reports.page import render_template
from ghostfleet_assets.reports.plotting import BASELINE_COLOR, SYNTHETIC_COLOR, create_subplots
from ghostfleet_resources.settings.export import JitterSettings

_SECTOR_COUNT = 24
_MAX_SCATTER_POINTS = 10_000


def describe_distribution(settings: JitterSettings) -> str:
    """Describe the declared jitter distribution in a phrase."""
    radius = f"{settings.radius_m:g} m"
    return {
        "disc": f"uniform on a disc of radius {radius}",
        "gaussian": f"Gaussian, with a standard deviation of {radius} on each axis",
        "laplace": f"planar Laplace, with a scale of {radius}",
        "anisotropic": f"uniform on an ellipse with semi-axes of {radius} and "
        f"{settings.radius_m * settings.axis_ratio:g} m, at a bearing of {settings.bearing_deg:g}°",
        "density_scaled": f"uniform on a disc of radius {radius}, smaller where vehicles are dense",
    }[settings.law]


def render_jitter_report(result: JitterResult, image: Figure | bytes, subtitle: str) -> str:
    """Return the HTML page. `image` is from `plot_offsets`; `subtitle` names the tested data."""
    return render_template(
        "jitter.html",
        subtitle_text=subtitle,
        distribution=describe_distribution(result.offsets.distribution.settings),
        verdicts=[verdict.model_dump(mode="json", by_alias=True) for verdict in result.verdicts],
        image=image,
    )


def plot_offsets(offsets: VehicleOffsets) -> Figure:
    """Plot the offsets, their radial CDF and their bearings against the declared distribution."""
    figure, (scatter_ax, cdf_ax, placeholder_ax) = create_subplots(3, height=3.5)
    placeholder_ax.remove()
    _draw_scatter(scatter_ax, offsets)
    _draw_radial_cdf(cdf_ax, offsets)
    _draw_bearing_histogram(cast(PolarAxes, figure.add_subplot(1, 3, 3, polar=True)), offsets)
    return figure


def _draw_scatter(ax: Axes, offsets: VehicleOffsets) -> None:
    sample_xy = offsets.offset_xy[:: len(offsets) // _MAX_SCATTER_POINTS + 1]
    alpha = 0.8 if len(sample_xy) < 3000 else 0.5
    ax.plot(*sample_xy.T, ".", color=SYNTHETIC_COLOR, ms=2.5, mew=0, alpha=alpha)
    contour_xy = offsets.distribution.compute_contour_xy()
    ax.plot(*contour_xy.T, color=BASELINE_COLOR, lw=1, ls="--")
    limit_m = 1.08 * max(np.abs(contour_xy).max(), np.abs(sample_xy).max())
    ax.set(xlim=(-limit_m, limit_m), ylim=(-limit_m, limit_m), aspect="equal")
    ax.set(xlabel="offset east (m)", ylabel="offset north (m)")


def _draw_radial_cdf(ax: Axes, offsets: VehicleOffsets) -> None:
    levels = np.linspace(0, 1, 201)
    expected_m = np.quantile(compute_norms(sample_reference_offsets(offsets)), levels)
    band = KS_LIMIT / np.sqrt(len(offsets))
    ax.fill_between(expected_m, levels - band, levels + band, color=BASELINE_COLOR, alpha=0.2, lw=0)
    ax.plot(expected_m, levels, color=BASELINE_COLOR, ls="--", lw=1, label="declared", zorder=3)
    observed_m = np.quantile(compute_norms(offsets.offset_xy), levels)
    ax.plot(observed_m, levels, color=SYNTHETIC_COLOR, label="observed")
    ax.set(xlabel="offset (m)", ylabel="cumulative fraction of vehicles", ylim=(0, 1.01))
    ax.legend(frameon=False, fontsize=9)


def _draw_bearing_histogram(ax: PolarAxes, offsets: VehicleOffsets) -> None:
    counts, edges = np.histogram(offsets.bearing, _SECTOR_COUNT, range=(0, 2 * np.pi))
    ax.bar(
        edges[:-1], counts, np.diff(edges), align="edge", color=SYNTHETIC_COLOR, edgecolor="white"
    )
    expected_counts = np.full(100, len(offsets) / _SECTOR_COUNT)
    ax.plot(np.linspace(0, 2 * np.pi, 100), expected_counts, color="black", ls="--", lw=1)
    ax.set_theta_zero_location("N")
    ax.set_theta_direction(-1)
    ax.set_xticks(np.arange(4) * np.pi / 2, list("NESW"))
    ax.set(yticks=[], xlabel="bearings")
