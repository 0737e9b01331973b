"""The operator's decisions that change later models. Neither spends nor refunds any budget."""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.network_mapping import UNMATCHED, match_edges
from ghostfleet_assets.gates.retirement import RetirementPolicy
from ghostfleet_assets.privacy.ledger_rollback import require_ledger_is_latest
from ghostfleet_assets.roads.model_network import get_model_network_id
from ghostfleet_assets.roads.store import store_network
from ghostfleet_resources.errors import InputError, SettingsError
from ghostfleet_resources.ledger import records
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import Exclusion
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.workspace import Workspace

_MIN_UNCHANGED_FRACTION = 0.05


@dataclass(frozen=True)
class MapUpdate:
    """The result of `update_map`.

    Attributes:
        changed: Whether the model was on another road network.
        edge_count: The number of directed edges in the new network.
        unchanged_edge_count: How many of them keep their noisy counts.
    """

    changed: bool
    edge_count: int
    unchanged_edge_count: int


def exclude_spend(
    workspace: Workspace, ledger: Ledger, spend_id: str, reason: str, keep_counts: bool = False
) -> Exclusion:
    """Leave a spend out of later models, permanently. Its rides stay charged. Idempotent.

    With `keep_counts`, only its DP-SGD weights are left out. Hold the workspace lock.
    """
    require_ledger_is_latest(ledger, workspace)
    if spend_id not in (spend.id for spend in ledger.list_spends()):
        raise InputError(
            f"There is no spend {spend_id!r}. `ghostfleet budget {workspace.root}` lists them."
        )
    if not reason.strip():
        raise InputError("--reason is empty. The ledger keeps it for audits, so say why.")
    for exclusion in ledger.list_exclusions():
        if exclusion.spend == spend_id and (keep_counts or not exclusion.keep_counts):
            return exclusion
    now = datetime.now(UTC)
    exclusion = Exclusion(spend=spend_id, time=now, reason=reason, keep_counts=keep_counts)
    ledger.add_exclusion(exclusion)
    return exclusion


def update_map(workspace: Workspace, settings: Settings, ledger: Ledger) -> MapUpdate:
    """Make `roads.source` the model's map, for the next run. Hold the workspace lock."""
    require_ledger_is_latest(ledger, workspace)
    new_artifact, old_id = store_network(workspace, settings.roads), get_model_network_id(ledger)
    new_network = RoadNetwork.load(new_artifact)
    if old_id is None or old_id == new_artifact.id:
        return MapUpdate(False, new_network.edge_count, new_network.edge_count)

    spends, discarded = (
        ledger.list_spends(),
        RetirementPolicy.from_ledger(workspace, ledger).discarded,
    )
    for spend in spends:
        is_trained = ledger.get_used_step_count(spend) == spend.mechanisms.steps
        if not is_trained and spend.id not in discarded.weight_ids:
            raise InputError(
                f"Spend {spend.id} has DP-SGD steps left on the old map. Finish it with "
                f"`ghostfleet run {workspace.root}`, and then update the map."
            )
    old_network = RoadNetwork.load(workspace.road_network[old_id])
    unchanged_count = int(np.count_nonzero(match_edges(old_network, new_network) != UNMATCHED))
    min_count = _MIN_UNCHANGED_FRACTION * min(old_network.edge_count, new_network.edge_count)
    if unchanged_count < min_count and not discarded.count_ids >= {spend.id for spend in spends}:
        raise SettingsError(
            f"Only {unchanged_count:,} of the {new_network.edge_count:,} road segments in "
            "roads.source are on the model's map, so it would lose nearly all that it has learned. "
            "Check that roads.source is a map of the same city."
        )
    now = datetime.now(UTC)
    update = records.MapUpdate(time=now, road_network=new_artifact.id, spend_count=len(spends))
    ledger.add_map_update(update)
    return MapUpdate(True, new_network.edge_count, unchanged_count)
