"""Selects the road network of a run. A model's noisy counts refer to its edges by number."""

from ghostfleet_assets.roads.store import restore_bare_graph, store_network
from ghostfleet_resources.errors import StorageError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.settings.inputs import RoadSettings
from ghostfleet_resources.storage.artifact_store import Artifact
from ghostfleet_resources.workspace import Workspace


def get_model_network_id(ledger: Ledger) -> str | None:
    """Return the road network that the model uses, or None before the first spend."""
    spends, updates = ledger.list_spends(), ledger.list_map_updates()
    if updates and updates[-1].spend_count == len(spends):
        return updates[-1].road_network
    return spends[-1].basis.road_network if spends else None


def select_network(
    workspace: Workspace, roads: RoadSettings, ledger: Ledger, run_id: str | None = None
) -> Artifact:
    """Return the model's network or, before the first spend, that of `roads.source`."""
    # Also rebuilds the model's network if it was deleted and the map is unchanged.
    source_network = store_network(workspace, roads, run_id)
    network_id = get_model_network_id(ledger) or source_network.id
    if network_id not in workspace.road_network:
        restore_bare_graph(workspace.road_network, source_network, network_id, run_id)
    network = workspace.road_network[network_id]
    if modified_files := network.find_modified_files():
        raise StorageError(
            f"{modified_files[0]} is damaged. Restore it or, if roads.source is the same map, "
            f"delete {network.directory} so that it is built again."
        )
    return network
