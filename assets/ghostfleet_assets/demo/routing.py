"""Route choice of the demo's drivers. It is independent of the model that learns from them."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.network import ROAD_CLASSES, RoadNetwork

ROUTE_PROFILE_COUNT = 2
RED_LIGHT_PROBABILITY = 0.4
MAX_RED_LIGHT_S = 45


class ShortestPathTable:
    """All-pairs shortest paths for each route profile, a random perturbation of the edge costs.

    Attributes:
        network: The road network.
        edge_has_signal: Shape `(edge_count,)`; 1 if the edge ends at a traffic signal, else 0.
    """

    def __init__(
        self, network: RoadNetwork, rng: np.random.Generator, city_edge_count: int
    ) -> None:
        """Perturb the costs of the first `city_edge_count` edges, which are on the map."""
        self.network = network
        self.edge_has_signal = _find_traffic_signals(network)[network.edge_head]
        mean_delay_s = self.edge_has_signal * RED_LIGHT_PROBABILITY * MAX_RED_LIGHT_S / 2
        mean_time_s = network.edge_free_flow_s + mean_delay_s
        endpoints = (network.edge_tail, network.edge_head)
        cost_factors = np.ones((ROUTE_PROFILE_COUNT, network.edge_count))
        cost_factors[:, :city_edge_count] = rng.lognormal(
            0, 0.25, (ROUTE_PROFILE_COUNT, city_edge_count)
        )
        results = [
            dijkstra(csr_array((mean_time_s * factors, endpoints)), return_predecessors=True)
            for factors in cost_factors
        ]
        self._time_s, self._predecessors = map(np.array, zip(*results, strict=True))
        self._edge_by_nodes = csr_array((np.arange(network.edge_count), endpoints)).toarray()

    def get_travel_times_s(self, profiles: Ints, origins: Ints, destinations: Ints) -> Floats:
        """Return the uncongested time from the end of each origin edge to its destination's end.

        All arguments and the result have shape `(leg_count,)`.
        """
        sources, targets = self.network.edge_head[origins], self.network.edge_tail[destinations]
        path_time_s: Floats = self._time_s[profiles, sources, targets]
        return path_time_s + self.network.edge_free_flow_s[destinations]

    def get_routes(self, profiles: Ints, origins: Ints, destinations: Ints) -> tuple[Ints, Ints]:
        """Return each leg's route as ragged `(offsets, edges)`.

        All arguments have shape `(leg_count,)`. A route excludes its origin edge, and includes its
        destination edge.
        """
        sources, nodes = self.network.edge_head[origins], self.network.edge_tail[destinations]
        active_legs = np.arange(len(destinations))
        leg_chunks, edge_chunks = [active_legs], [destinations]
        while len(active_legs := active_legs[nodes[active_legs] != sources[active_legs]]):
            heads = nodes[active_legs]
            tails = self._predecessors[profiles[active_legs], sources[active_legs], heads]
            leg_chunks.append(active_legs)
            edge_chunks.append(self._edge_by_nodes[tails, heads])
            nodes[active_legs] = tails
        legs, edges = np.concatenate(leg_chunks)[::-1], np.concatenate(edge_chunks)[::-1]
        return ragged.sizes_to_offsets(np.bincount(legs)), edges[np.argsort(legs, kind="stable")]


def _find_traffic_signals(network: RoadNetwork) -> Ints:
    """Return 1 for each node at which main roads cross, and 0 for the others."""
    is_main_road = network.edge_class <= ROAD_CLASSES.index("secondary")
    main_in_degree = np.bincount(network.edge_head[is_main_road], minlength=network.node_count)
    return (main_in_degree > 2).astype(int)
