"""Linear referencing: positions along routes, measured in meters, seconds or any edge weight."""

from typing import NamedTuple

import numpy as np

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.parallel import kernel
from ghostfleet_assets.core.routes import Routes


class RoutePositions(NamedTuple):
    """Positions on routes, as three arrays of the same shape.

    Attributes:
        edge: The edge on which each position lies.
        fraction: The fraction of that edge before the position.
        measure: The sum of the output weights along the route, up to the position.
    """

    edge: Ints
    fraction: Floats
    measure: Floats


def locate_along_routes(
    routes: Routes,
    offsets: Ints,
    measures: Floats,
    *,
    input_weights: Floats,
    output_weights: Floats,
    periods: Ints | None = None,
) -> RoutePositions:
    """Locate measures along routes, and convert them from one edge weight to another.

    Route i has the nondecreasing `measures[offsets[i]:offsets[i + 1]]`, which are sums of
    `input_weights` from its start. The result's measures are sums of `output_weights`. Both weights
    have shape `(edge_count,)`, or `(period_count, edge_count)` given each route's `periods`.
    """
    edges = routes.edges.astype(np.int32, copy=False)
    periods = np.zeros(len(routes), np.int64) if periods is None else periods
    weights = np.atleast_2d(input_weights, output_weights)
    return RoutePositions(
        *_locate_measures(routes.offsets, edges, offsets, measures, periods, *weights)
    )


@kernel
def _locate_measures(
    route_offsets: Ints,
    route_edges: Ints,
    offsets: Ints,
    measures: Floats,
    periods: Ints,
    period_input_weights: Floats,
    period_output_weights: Floats,
) -> tuple[Ints, Floats, Floats]:
    edges = np.empty(len(measures), np.int32)
    fractions, output_measures = np.empty(len(measures)), np.empty(len(measures))
    for route in range(len(offsets) - 1):
        input_weights = period_input_weights[periods[route] % len(period_input_weights)]
        output_weights = period_output_weights[periods[route] % len(period_output_weights)]
        # The sums restart on each route, so no trip's rounding error affects another trip's result.
        index, input_sum, output_sum = route_offsets[route], 0.0, 0.0
        for i in range(offsets[route], offsets[route + 1]):
            while (
                index + 1 < route_offsets[route + 1]
                and measures[i] > input_sum + input_weights[route_edges[index]]
            ):
                input_sum += input_weights[route_edges[index]]
                output_sum += output_weights[route_edges[index]]
                index += 1
            edges[i] = route_edges[index]
            fractions[i] = min(max((measures[i] - input_sum) / input_weights[edges[i]], 0.0), 1.0)
            output_measures[i] = output_sum + fractions[i] * output_weights[edges[i]]
    return edges, fractions, output_measures
