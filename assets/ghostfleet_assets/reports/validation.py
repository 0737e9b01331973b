"""Renders the validation report. It shows real data, so it stays in `private/`."""

from matplotlib.figure import Figure

from ghostfleet_assets.gates.membership.route_copies import Z_THRESHOLD
from ghostfleet_assets.gates.planning.measures import MIN_RIDE_COUNT
from ghostfleet_assets.gates.utility.fidelity import MAX_ROAD_DISTANCE_M
from ghostfleet_assets.gates.validation import ValidationResult
from ghostfleet_assets.reports import validation_plots as plots
from ghostfleet_assets.reports.page import render_template


def render_validation_report(validation: ValidationResult, *, subtitle: str) -> str:
    """Return the HTML page. `subtitle` names the validated data."""
    diagnostics = validation.diagnostics
    verdict, *utility_verdicts = (
        verdict.model_dump(mode="json", by_alias=True)
        for verdict in (validation.membership, *validation.utility)
    )
    return render_template(
        "validation.html",
        subtitle_text=subtitle,
        membership=validation.membership_result,
        verdict=verdict,
        utility_verdicts=utility_verdicts,
        comparisons=validation.comparisons,
        utility_blocks=validation.utility_blocks,
        synthetic_trip_count=len(validation.synthetic),
        tested_trip_count=validation.membership_result.trip_count,
        held_out_trip_count=len(validation.held_out),
        z_threshold=Z_THRESHOLD,
        max_road_distance_m=MAX_ROAD_DISTANCE_M,
        metrics=diagnostics and diagnostics.to_metrics(),
        rare_turns=diagnostics and diagnostics.rare_turns,
        planning=diagnostics.planning if diagnostics else [],
        min_planning_ride_count=MIN_RIDE_COUNT,
        images=_plot_diagnostics(validation),
    )


def _plot_diagnostics(validation: ValidationResult) -> dict[str, Figure]:
    if not validation.diagnostics:
        return {}
    real, synthetic = validation.held_out, validation.synthetic
    return {
        "dcr": plots.plot_dcr(validation.diagnostics.dcr),
        "density": plots.plot_density(real, synthetic, validation.network),
        "trips": plots.plot_trips(real, synthetic, validation.network),
        "distributions": plots.plot_distributions(real, synthetic, validation.timezone),
        "outflow": plots.plot_outflow(real, synthetic, validation.timezone),
    }
