"""Checks on turns, the transitions between consecutive edges of a route."""

from dataclasses import dataclass

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools, Ints
from ghostfleet_assets.core.matched_fleet import MatchedFleet
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.routes import Routes


@dataclass(frozen=True)
class RareTurns:
    """The turns made by exactly one real vehicle, among the training or the held-out vehicles.

    Attributes:
        count: The number of such turns.
        reproduced_fraction: The fraction that a synthetic route also contains; NaN without any.
    """

    count: int
    reproduced_fraction: float


def detect_off_map_routes(routes: Routes, network: RoadNetwork) -> Bools:
    """Return whether each route is empty, or has an edge or a turn that `network` lacks or bans."""
    return np.concatenate([_detect_off_map(chunk, network) for _, chunk in routes.iter_chunks()])


def count_rare_turns(
    real: MatchedFleet, synthetic: Routes, network: RoadNetwork
) -> tuple[RareTurns, RareTurns]:
    """Return the rare turns of the training vehicles, then those of the held-out vehicles.

    Never filter synthetic trips by rare turns: the missing turns would reveal the training set.
    """
    vehicle = real.routed.trips.vehicle.astype(np.int64)
    turn_count = network.unrestricted_turn_graph[0][-1]
    is_reproduced = np.zeros(turn_count, dtype=bool)
    for _, chunk in synthetic.iter_chunks():
        is_reproduced[list_turns(chunk, network)[0]] = True
    min_vehicle, max_vehicle = np.full(turn_count, vehicle.max() + 1), np.full(turn_count, -1)
    for first_trip, chunk in real.routed.routes.iter_chunks():
        turns, trips = list_turns(chunk, network)
        np.minimum.at(min_vehicle, turns, vehicle[first_trip + trips])
        np.maximum.at(max_vehicle, turns, vehicle[first_trip + trips])
    is_rare = min_vehicle == max_vehicle
    is_held_out = np.isin(min_vehicle, vehicle[real.held_out])
    return (
        _summarize_turns(is_reproduced[is_rare & ~is_held_out]),
        _summarize_turns(is_reproduced[is_rare & is_held_out]),
    )


def _summarize_turns(is_reproduced: Bools) -> RareTurns:
    count = len(is_reproduced)
    return RareTurns(count, float(is_reproduced.mean()) if count else np.nan)


def _detect_off_map(routes: Routes, network: RoadNetwork) -> Bools:
    edges = np.clip(routes.edges, 0, network.edge_count - 1)
    is_invalid = edges != routes.edges
    indices = _find_non_initial_edges(routes)
    is_invalid[indices] |= ~network.mask_legal_turns(edges[indices - 1], edges[indices])
    is_off_map: Bools = ragged.has_any_in_row(routes.offsets, is_invalid) | (routes.sizes == 0)
    return is_off_map


def _find_non_initial_edges(routes: Routes) -> Ints:
    """Return the indices in `routes.edges` that are not the first of their route."""
    has_predecessor = np.ones(len(routes.edges) + 1, bool)
    has_predecessor[routes.offsets] = False
    return np.flatnonzero(has_predecessor)


def list_turns(routes: Routes, network: RoadNetwork) -> tuple[Ints, Ints]:
    """Return each turn's index in `network.unrestricted_turn_graph`, and its route's index."""
    indices = _find_non_initial_edges(routes)
    turns = network.find_turns(routes.edges[indices - 1], routes.edges[indices])
    return turns, ragged.get_row_ids(routes.offsets)[indices]
