"""The picture of the busy streets that the map lacks. It shows real fixes, so it is private."""

from collections.abc import Sequence

import numpy as np

from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.matching.road_index import MissingStreet
from ghostfleet_assets.reports.page import encode_png
from ghostfleet_assets.reports.plotting import REAL_COLOR, create_subplots, draw_roads

_MARGIN_M = 500


def render_missing_streets(network: RoadNetwork, streets: Sequence[MissingStreet]) -> bytes:
    """Draw `streets` on the whole map, beside a close-up of the first, and return the PNG."""
    figure, (overview_ax, detail_ax) = create_subplots(2, height=5.2)
    xy = np.concatenate([street.xy for street in streets])
    for ax in (overview_ax, detail_ax):
        draw_roads(ax, network)
        ax.plot(*xy.T, ".", color=REAL_COLOR, ms=2)
    min_xy, max_xy = streets[0].xy.min(axis=0), streets[0].xy.max(axis=0)
    (x, y), radius_m = (min_xy + max_xy) / 2, (max_xy - min_xy).max() / 2 + _MARGIN_M
    detail_ax.set(xlim=(x - radius_m, x + radius_m), ylim=(y - radius_m, y + radius_m))
    overview_ax.set_title("Real fixes on streets that the map lacks (private)")
    detail_ax.set_title(f"The busiest, about {streets[0].length_m / 1000:.1f} km long")
    return encode_png(figure)
