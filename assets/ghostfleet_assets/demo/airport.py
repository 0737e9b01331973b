"""The demo's airport. It and its highway are beyond the map, so the map file lacks them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.network import ROAD_CLASSES, RoadNetwork

# Meters east and north of the junction at which the highway leaves the ring road.
_HIGHWAY_XY = np.array([(0, 0), (60, -1200), (500, -2600), (1400, -3800), (1700, -4600)])
_TERMINAL_XY = np.array([(1700, -4600), (1650, -4850), (1900, -4750)])
_HIGHWAY_SPEED_MPS = 100 / 3.6
_TERMINAL_SPEED_MPS = 25 / 3.6


@dataclass(frozen=True)
class Airport:
    """A highway to a one-way loop with a drop-off curb and a taxi queue.

    Attributes:
        network: The city's nodes and edges, at their own indices, and then the airport's. The
            latter are not sorted by tail, so it has no turn graph.
        entry_edge: A city edge that starts where the highway ends.
    """

    network: RoadNetwork
    entry_edge: int
    drop_off_edge: int
    queue_edge: int

    @classmethod
    def from_city(cls, city: RoadNetwork) -> Self:
        """Attach the airport to the southernmost junction of the ring road."""
        trunk, other = ROAD_CLASSES.index("trunk"), ROAD_CLASSES.index("other")
        ring_edges = np.flatnonzero(city.edge_class == trunk)
        entry_edge = int(ring_edges[city.node_xy[city.edge_tail[ring_edges], 1].argmin()])
        junction, loop = city.edge_tail[entry_edge], city.node_count + np.arange(3)
        highway_xy, loop_xy = (city.node_xy[junction] + xy for xy in (_HIGHWAY_XY, _TERMINAL_XY))
        polylines = [*(loop_xy[[i, (i + 1) % 3]] for i in range(3)), highway_xy, highway_xy[::-1]]
        sizes = np.append(np.diff(city.point_offsets), [len(line) for line in polylines])
        speeds_mps = [_TERMINAL_SPEED_MPS] * 3 + [_HIGHWAY_SPEED_MPS] * 2
        network = replace(
            city,
            node_osmid=np.append(city.node_osmid, loop + 1),
            node_xy=np.vstack([city.node_xy, loop_xy]),
            edge_tail=np.append(city.edge_tail, [*loop, junction, loop[0]]),
            edge_head=np.append(city.edge_head, [*np.roll(loop, -1), loop[0], junction]),
            edge_class=np.append(city.edge_class, [other] * 3 + [trunk] * 2),
            edge_speed_mps=np.append(city.edge_speed_mps, speeds_mps),
            point_offsets=ragged.sizes_to_offsets(sizes),
            point_xy=np.vstack([city.point_xy, *polylines]),
        )
        return cls(network, entry_edge, city.edge_count, city.edge_count + 1)
