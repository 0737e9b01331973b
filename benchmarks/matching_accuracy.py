"""Compare route mismatch on ground-truth tracks with that of fastmm at its best settings.

    python -m benchmarks.matching_accuracy DATA_DIRECTORY

DATA_DIRECTORY/kubicka/tracks.tar.xz holds tracks of Kubicka and others (Zenodo record 57731).
"""

import io
import sys
import tarfile
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from benchmarks.fastmm_client import FastmmSettings, start_fastmm
from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.projection import to_xy
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.matching.matcher import Matcher
from ghostfleet_resources.settings.inputs import TripSettings
from ghostfleet_resources.settings.matching import MatchingSettings

CORRIDOR_M = 400
"""Both matchers get only the roads within this distance, which keeps fastmm's tables small."""
COARSE_GRID = [
    FastmmSettings(*values) for values in product((24,), (50, 100, 200), (15, 50, 150), (5, 20))
]
FINE_GRID = [
    FastmmSettings(*values)
    for values in product(
        (8, 24, 48), (25, 50, 100, 200), (5, 10, 15, 30, 50, 100), (0, 10, 20, 50)
    )
]
FASTMM_GRIDS = {1: COARSE_GRID, 15: FINE_GRID, 60: FINE_GRID}
"""The search grid for each sampling interval. At 1 s, fastmm is too slow for the fine grid."""


@dataclass(frozen=True)
class Track:
    network: RoadNetwork
    time_s: Floats
    xy: Floats
    true_edges: Ints

    def downsample_fixes(self, interval_s: int) -> Trips:
        _, first_indices = np.unique(self.time_s // interval_s, return_index=True)
        kept_indices = np.union1d(first_indices, [np.argmax(self.time_s)])
        return Trips(
            np.array([0, len(kept_indices)]),
            np.zeros(1, int),
            self.time_s[kept_indices],
            self.xy[kept_indices],
        )

    def compute_mismatch(self, edges: Ints) -> float:
        """Return Newson and Krumm's metric: added plus omitted length, over the true length."""
        length_m = self.network.edge_length_m
        matched_counts, true_counts = (
            np.bincount(route, minlength=len(length_m)) for route in (edges, self.true_edges)
        )
        return float(abs(matched_counts - true_counts) @ length_m / (true_counts @ length_m))


def read_tracks(path: Path) -> list[Track]:
    with tarfile.open(path) as archive:
        tables = {
            Path(member.name).name: np.loadtxt(io.BytesIO(archive.extractfile(member).read()))
            for member in archive
            if member.isfile()
        }
    return [
        build_track(*(tables[f"{name}.{kind}"] for kind in ("nodes", "arcs", "track", "route")))
        for name in sorted({Path(name).stem for name in tables})
    ]


def build_track(nodes: Floats, arcs: Floats, fixes: Floats, route: Floats) -> Track:
    crs = f"+proj=aeqd +lon_0={fixes[0, 0]} +lat_0={fixes[0, 1]}"
    node_xy, xy = to_xy(nodes, crs), to_xy(fixes[:, :2], crs)
    endpoints, edge_of_arc = np.unique(arcs.astype(np.int32), axis=0, return_inverse=True)
    true_edges = edge_of_arc[route.astype(int)]
    is_in_corridor = np.isfinite(KDTree(xy).query(node_xy, distance_upper_bound=CORRIDOR_M)[0])
    kept_indices = np.union1d(np.flatnonzero(is_in_corridor[endpoints].any(axis=1)), true_edges)
    points = node_xy[endpoints[kept_indices]]
    points[(points[:, 0] == points[:, 1]).all(axis=1), 1] += 0.01
    network = RoadNetwork(
        crs=crs,
        node_osmid=np.arange(len(nodes)),
        node_xy=node_xy,
        edge_tail=endpoints[kept_indices, 0],
        edge_head=endpoints[kept_indices, 1],
        edge_class=np.zeros(len(kept_indices), np.int8),
        edge_speed_mps=np.full(len(kept_indices), 11.0),  # The maps give no speeds or classes.
        point_offsets=np.arange(len(kept_indices) + 1) * 2,
        point_xy=points.reshape(-1, 2),
    )
    return Track(network, fixes[:, 2].copy(), xy, np.searchsorted(kept_indices, true_edges))


def evaluate_ghostfleet(track: Track) -> list[float]:
    matcher = Matcher.build(track.network, MatchingSettings(), TripSettings())
    return [
        track.compute_mismatch(matcher.match(track.downsample_fixes(interval_s)).routes.edges)
        for interval_s in FASTMM_GRIDS
    ]


def evaluate_fastmm(track: Track) -> list[list[float]]:
    mismatches = []
    with start_fastmm(track.network) as call_fastmm:
        for interval_s, grid in FASTMM_GRIDS.items():
            trips = track.downsample_fixes(interval_s)
            call_fastmm("load_trips", trips.xy, trips.offsets)
            mismatches.append(
                [
                    track.compute_mismatch(*call_fastmm("find_routes", settings._asdict()))
                    for settings in grid
                ]
            )
    return mismatches


def main(data_directory: Path) -> None:
    tracks = read_tracks(data_directory / "kubicka" / "tracks.tar.xz")
    ghostfleet_means = np.mean([evaluate_ghostfleet(track) for track in tracks], axis=0)
    fastmm_means = [
        np.mean(rows, axis=0) for rows in zip(*map(evaluate_fastmm, tracks), strict=True)
    ]
    for (interval_s, grid), ghostfleet_mean, grid_means in zip(
        FASTMM_GRIDS.items(), ghostfleet_means, fastmm_means, strict=True
    ):
        best = grid[grid_means.argmin()]
        print(
            f"{interval_s:2} s: ghostfleet {ghostfleet_mean:.2%}, "
            f"fastmm {grid_means.min():.2%} at {best}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
