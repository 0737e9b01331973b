"""Each stage's time and memory on a simulated fleet of any size, on a map of any size.

    python -m benchmarks.scale DIRECTORY [--vehicles 300] [--days 28] [--tiles 1] [ASSET]...

The map is the demo city, tiled `--tiles` times along each axis and joined by trunk roads. The
vehicles are divided evenly among the tiles. An existing workspace in DIRECTORY is used unchanged.
"""

import argparse
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np

from benchmarks.processes import read_peak_memory_gb, run_in_subprocess
from ghostfleet import api
from ghostfleet.definitions import defs
from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.network import ROAD_CLASSES, RoadNetwork
from ghostfleet_assets.demo.city import TIMEZONE
from ghostfleet_assets.demo.files import write_fixes, write_roads
from ghostfleet_assets.demo.simulation import Simulation
from ghostfleet_assets.demo.workspace import FIRST_DAY

_TILE_GAP_M = 300
_LINK_SPEED_MPS = 80 / 3.6


def compute_tile_origins(city: RoadNetwork, tiles_per_side):
    """Return each tile's offset in meters, shape `(tile_count, 2)`."""
    step_m = np.ptp(city.node_xy, axis=0) + _TILE_GAP_M
    return np.indices((tiles_per_side, tiles_per_side)).reshape(2, -1).T * step_m


def build_tile_links(city: RoadNetwork, tiles_per_side):
    """Return node pairs, in both directions, that join adjacent tiles' outermost junctions."""
    first_nodes = np.arange(tiles_per_side**2).reshape(tiles_per_side, -1) * city.node_count
    pairs = [
        np.column_stack([grid[:-1].ravel() + axis_m.argmax(), grid[1:].ravel() + axis_m.argmin()])
        for grid, axis_m in zip((first_nodes, first_nodes.T), city.node_xy.T, strict=True)
    ]
    return np.concatenate([*pairs, *(pair[:, ::-1] for pair in pairs)])


def tile_network(city: RoadNetwork, tiles_per_side):
    """Build a network of linked copies of `city`."""
    origins = compute_tile_origins(city, tiles_per_side)
    links = build_tile_links(city, tiles_per_side)
    node_xy = (origins[:, None] + city.node_xy).reshape(-1, 2)
    first_nodes = np.arange(len(origins))[:, None] * city.node_count

    def tile_edge_values(values, link_value):
        return np.append(np.tile(values, len(origins)), np.full(len(links), link_value))

    return RoadNetwork(
        crs=city.crs,
        node_osmid=np.arange(len(node_xy)) + 1,
        node_xy=node_xy,
        edge_tail=np.append(first_nodes + city.edge_tail, links[:, 0]),
        edge_head=np.append(first_nodes + city.edge_head, links[:, 1]),
        edge_class=tile_edge_values(city.edge_class, ROAD_CLASSES.index("trunk")),
        edge_speed_mps=tile_edge_values(city.edge_speed_mps, _LINK_SPEED_MPS),
        point_offsets=ragged.sizes_to_offsets(tile_edge_values(np.diff(city.point_offsets), 2)),
        point_xy=np.vstack([*(origins[:, None] + city.point_xy), *node_xy[links]]),
    )


def create_tiled_workspace(directory, vehicle_count, day_count, tiles_per_side):
    """Simulate the input files, and initialize a workspace on them."""
    simulation = Simulation(vehicle_count=vehicle_count, seed=2)
    origins = compute_tile_origins(simulation.network, tiles_per_side)
    gps_directory, roads_file = directory / "input/gps", directory / "input/roads.graphml"
    write_roads(tile_network(simulation.network, tiles_per_side), roads_file)
    for day in (FIRST_DAY + timedelta(offset) for offset in range(day_count)):
        fixes = simulation.simulate_day(day)
        translated = replace(fixes, xy=fixes.xy + origins[fixes.vehicle % len(origins)])
        write_fixes(translated, day, gps_directory / f"{day}.csv")
    api.init(directory, gps=gps_directory, roads=roads_file, timezone=TIMEZONE)


def measure_asset(directory, asset):
    """Materialize one asset, and return its table row."""
    wall_start_s, cpu_start_s = time.perf_counter(), time.process_time()
    result = api.run(directory, only=asset, quiet=True)
    wall_s, cpu_s = time.perf_counter() - wall_start_s, time.process_time() - cpu_start_s
    metrics = result.assets[asset]
    sizes = [f"{metrics[name]:,} {name}" for name in ("edges", "rows", "trips") if name in metrics]
    failed_checks = [check.name for check in result.checks if not check.passed]
    return (
        f"{asset:18}{wall_s:8.1f}{cpu_s:8.1f}{read_peak_memory_gb():6.1f}  "
        f"{', '.join(sizes + failed_checks)}"
    )


def main():
    """Print one row for each asset, each measured in its own process."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("assets", nargs="*")
    for name, default in (("vehicles", 300), ("days", 28), ("tiles", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_intermixed_args()
    if not (arguments.directory / "ghostfleet.toml").exists():
        sizes = (arguments.vehicles, arguments.days, arguments.tiles)
        run_in_subprocess(create_tiled_workspace, arguments.directory, *sizes)
    all_assets = [key.to_user_string() for key in defs.resolve_asset_graph().toposorted_asset_keys]
    print(f"{'':18}{'wall s':>8}{'CPU s':>8}{'GB':>6}")
    for asset in arguments.assets or all_assets:
        print(run_in_subprocess(measure_asset, arguments.directory, asset), flush=True)


if __name__ == "__main__":
    main()
