"""Renders `datasheet.html` from the manifest, the synthetic trips and the public map only."""

from ghostfleet_assets.accuracy.traffic import RoadTraffic
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.export.constants import DATA_FILES
from ghostfleet_assets.gates.verdict import CHECK_DESCRIPTIONS
from ghostfleet_assets.release.guarantee import AttackBounds
from ghostfleet_assets.release.manifest import Manifest
from ghostfleet_assets.reports import datasheet_plots as plots
from ghostfleet_assets.reports.jitter import describe_distribution
from ghostfleet_assets.reports.page import render_template
from ghostfleet_assets.reports.plotting import plot_synthetic_maps
from ghostfleet_resources.settings.export import JitterSettings


def render_datasheet(
    manifest: Manifest, rides: Trips, traffic: RoadTraffic, network: RoadNetwork
) -> str:
    """Return the self-contained HTML page that describes a release to its recipients.

    `traffic` is the `sum_road_traffic` of the synthetic `rides`.
    """
    timezone, expansion_factor = manifest.feed.timezone, manifest.expansion_factor
    return render_template(
        "datasheet.html",
        manifest=manifest,
        bounds=AttackBounds.from_guarantee(manifest.privacy),
        jitter=describe_distribution(JitterSettings.model_validate(manifest.jitter)),
        check_descriptions=CHECK_DESCRIPTIONS,
        data_files={name: file for name, file in DATA_FILES.items() if name in manifest.files},
        flow_maps=plots.plot_flow_maps(network, rides, traffic, expansion_factor),
        congestion_maps=plots.plot_congestion_maps(network, rides, traffic),
        min_timed_count=plots.MIN_TIMED_COUNT,
        demand=plots.plot_demand_by_date(rides, timezone, expansion_factor),
        fix_maps=plot_synthetic_maps(network, rides),
        histograms=plots.plot_histograms(rides, timezone),
    )
