"""The `road_network` asset."""

import dagster as dg

from ghostfleet_assets.core.assets import build_materialize_result, build_table_metadata
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.workspace import Workspace

_COLUMNS = {
    "crs": ("text", "The projection of every coordinate, a UTM zone."),
    "node_osmid": ("integer", "Per node: its id in OpenStreetMap."),
    "node_xy": ("number", "Per node: its position in meters."),
    "edge_tail": ("integer", "Per edge: the node at which it starts."),
    "edge_head": ("integer", "Per edge: the node at which it ends."),
    "edge_class": ("integer", "Per edge: its class of road, from 0 for a motorway."),
    "edge_speed_mps": ("number", "Per edge: its free-flow speed."),
    "edge_tags": ("table", "Per edge: its OpenStreetMap way ids, name and highway tag."),
    "banned_turns": ("integer", "Per turn that a taxi may not make: its two edges."),
    "point_offsets": ("integer", "Per edge: where its points begin."),
    "point_xy": ("number", "Per point: its position in meters."),
}


@dg.asset(group_name="inputs", kinds={"python", "numpy"}, metadata=build_table_metadata(_COLUMNS))
def road_network(
    context: dg.AssetExecutionContext,
    workspace: dg.ResourceParam[Workspace],
    settings: dg.ResourceParam[Settings],
    ledger: dg.ResourceParam[Ledger],
) -> dg.MaterializeResult[None]:
    """Build the drivable, connected part of the map, as a directed graph in meters. Public.

    After the first spend it is the model's stored network, until `ghostfleet update-map`.
    """
    from ghostfleet_assets.roads.model_network import select_network

    network = select_network(workspace, settings.roads, ledger, context.run.run_id)
    row_count = {"dagster/row_count": network.record.details["edges"]}
    return build_materialize_result(workspace.road_network.set_current(network.id), **row_count)
