"""A client for fastmm, the C++ map matcher that is the benchmarks' baseline.

fastmm has no build for Python 3.13 or later, so FASTMM_PYTHON names an interpreter that has it.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing import Pipe
from typing import Any, NamedTuple

from ghostfleet_assets.core.network import RoadNetwork

FASTMM_PYTHON = os.environ.get("FASTMM_PYTHON") or sys.exit(
    "Set FASTMM_PYTHON to a Python 3.12 in which you have run `pip install fastmm==0.3.2 numpy`."
)


class FastmmSettings(NamedTuple):
    max_candidates: int = 8
    candidate_search_radius: float = 60
    gps_error: float = 20
    reverse_tolerance: float = 20


@contextmanager
def start_fastmm(network: RoadNetwork) -> Iterator[Callable[..., Any]]:
    """Start a server for `network`, and yield a function that calls its methods by name."""
    client_pipe, server_pipe = Pipe()

    def call_method(method: str, *arguments: Any) -> Any:
        client_pipe.send((method, arguments))
        return client_pipe.recv()

    command = [FASTMM_PYTHON, "-m", "benchmarks.fastmm_server", str(server_pipe.fileno())]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, pass_fds=[server_pipe.fileno()]),
        client_pipe,
    ):
        server_pipe.close()
        endpoints = network.edge_tail, network.edge_head
        call_method("load_network", *endpoints, network.point_xy, network.point_offsets)
        yield call_method
