"""Draws docs/demo.png from a demo's newest release: `python docs/draw_demo.py ghostfleet-demo`."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from PIL import Image

from ghostfleet import api
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.projection import to_xy
from ghostfleet_assets.reports.plotting import SYNTHETIC_COLOR, draw_roads
from ghostfleet_resources.workspace import Workspace


def draw(folder):
    network = RoadNetwork.load(Workspace(folder).road_network.get_current())
    fixes = api.read_release(api.releases(folder)[-1])
    xy = to_xy(fixes[["lon", "lat"]].to_numpy(), network.crs)

    figure = Figure(figsize=(11, 4.4), dpi=125, layout="constrained")
    fleet, cab = figure.subplots(1, 2)
    draw_roads(fleet, network)
    box = (fleet.get_xlim(), fleet.get_ylim())
    fleet.hist2d(*xy.T, bins=(440, 330), range=box, cmap="magma_r", norm=LogNorm(0.7, 400))
    fleet.set_title(f"A week of {fixes.trip_id.nunique():,} trips that never happened")

    draw_roads(cab, network)
    trips_of = fixes.groupby("vehicle_id").trip_id.nunique()
    shown = fixes[fixes.vehicle_id == (trips_of - trips_of.median()).abs().idxmin()]
    for rows in shown.groupby("trip_id").groups.values():
        cab.plot(*xy[rows].T, ".-", color=SYNTHETIC_COLOR, lw=0.9, ms=3)
        cab.plot(*xy[rows[0]], "o", color="black", ms=3.5, zorder=3)
    cab.set_title(f"One synthetic cab's day: {shown.trip_id.nunique()} fares, from the black dots")
    return figure


if __name__ == "__main__":
    canvas = FigureCanvasAgg(draw(Path(sys.argv[1])))
    canvas.draw()
    picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    picture.quantize(128).save(Path(__file__).with_name("demo.png"), optimize=True)
