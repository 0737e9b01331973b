"""Serves fastmm over a pipe, from a separate interpreter that has only fastmm and NumPy."""

import sys
import tempfile
import time
from contextlib import suppress
from multiprocessing.connection import Connection

import fastmm
import numpy as np

from benchmarks.processes import read_peak_memory_gb

MAX_PATH_TABLE_DISTANCE_M = 3000


class Server:
    """The methods that the client calls by name."""

    get_cpu_time_s = staticmethod(time.process_time)
    get_peak_memory_gb = staticmethod(read_peak_memory_gb)

    def load_network(self, tails, heads, xy, offsets):
        self.network = fastmm.Network()
        for edge, line in enumerate(_split_polylines(xy, offsets)):
            self.network.add_edge(edge, int(tails[edge]), int(heads[edge]), geom=line)
        self.network.finalize()
        with tempfile.TemporaryDirectory() as cache_directory:
            mode = fastmm.TransitionMode.SHORTEST
            self.matcher = fastmm.FastMapMatch(
                self.network, mode, MAX_PATH_TABLE_DISTANCE_M, cache_dir=cache_directory
            )

    def load_trips(self, xy, offsets):
        self.trips = [
            fastmm.Trajectory.from_xy_tuples(line) for line in _split_polylines(xy, offsets)
        ]

    def match_trips(self, settings):
        for trip in self.trips:
            self.matcher.match(trip, **settings)

    def find_routes(self, settings):
        return [_get_route_edges(self.matcher.match(trip, **settings)) for trip in self.trips]


def _split_polylines(xy, offsets):
    return (list(map(tuple, row.tolist())) for row in np.split(xy, offsets[1:-1]))


def _get_route_edges(match):
    segments = [segment for matched in match.subtrajectories for segment in matched.segments]
    edges = np.array([edge.edge_id for segment in segments for edge in segment.edges], int)
    return edges[np.diff(edges, prepend=-1) != 0]


if __name__ == "__main__":
    server, pipe = Server(), Connection(int(sys.argv[1]))
    with suppress(EOFError):
        while True:
            method, arguments = pipe.recv()
            pipe.send(getattr(server, method)(*arguments))
