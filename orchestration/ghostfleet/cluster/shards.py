"""Fans matching and sampling out into shards, as steps that precede the asset's own step.

A shard only caches work that the asset's step would otherwise do. The assets are therefore the same
as on one machine, and a shard can be lost or repeated safely.
"""

from collections.abc import Callable, Iterator
from typing import Any

import dagster as dg

from ghostfleet_assets.core.tags import QUEUE_TAG
from ghostfleet_assets.sampling.shards import SampleShards
from ghostfleet_resources.settings.cluster import DEFAULT_QUEUE, ClusterSettings


def add_shard_steps(asset: dg.AssetsDefinition, cluster: ClusterSettings) -> dg.AssetsDefinition:
    """Return `asset` with shard steps before its own step, or unchanged if it is not sharded."""
    match asset.node_def.name:
        case "matched_trips":
            return _build_sharded_asset(asset, _list_matching_shards, _match_shard, DEFAULT_QUEUE)
        case "synthetic_sample":
            return _build_sharded_asset(
                asset, _list_sampling_shards, _sample_shard, cluster.sampling_queue
            )
    return asset


def _list_matching_shards(resources: Any) -> list[str]:
    import numpy as np

    from ghostfleet_assets.matching.partitions import list_unmatched_days

    days = list_unmatched_days(resources.workspace, resources.settings)
    spans = np.array_split(days, resources.settings.cluster.shards)
    return [f"days_{span[0]}_{span[-1]}" for span in spans if len(span)]


def _match_shard(resources: Any, shard_name: str) -> None:
    from ghostfleet_assets.matching.partitions import match_days

    first_day, last_day = map(int, shard_name.split("_")[1:])
    match_days(resources.workspace, resources.settings, range(first_day, last_day + 1))


def _list_sampling_shards(resources: Any) -> list[str]:
    return list(SampleShards.from_workspace(resources.workspace, resources.settings).list_missing())


def _sample_shard(resources: Any, shard_name: str) -> None:
    shards = SampleShards.from_workspace(resources.workspace, resources.settings)
    shards.sample_shard(shard_name, resources.accelerator.get_device())


def _build_sharded_asset(
    asset: dg.AssetsDefinition,
    list_shards: Callable[[Any], list[str]],
    compute_shard: Callable[[Any, str], None],
    queue: str,
) -> dg.AssetsDefinition:
    """Build a graph of a split step, its shards and the asset's step. No value passes between them.

    Args:
        asset: The asset to shard.
        list_shards: Maps a run's resources to the names of the shards that are not yet cached.
        compute_shard: Computes and caches a shard, given the run's resources and its name.
        queue: The queue that receives the shards.
    """
    asset_name, upstream_keys = asset.op.name, asset.keys_by_input_name
    resource_keys = asset.required_resource_keys - {"io_manager"}

    @dg.op(
        name=f"split_{asset_name}",
        ins={input_name: dg.In(dg.Nothing) for input_name in upstream_keys},
        out=dg.DynamicOut(dg.Nothing),
        required_resource_keys=resource_keys,
    )
    def split_op(context: dg.OpExecutionContext) -> Iterator[dg.DynamicOutput[None]]:
        for shard_name in list_shards(context.resources):
            yield dg.DynamicOutput(None, shard_name)

    @dg.op(
        name=f"{asset_name}_shard",
        ins={"planned": dg.In(dg.Nothing)},
        out=dg.Out(dg.Nothing),
        required_resource_keys=resource_keys,
        tags={QUEUE_TAG: queue},
    )
    def shard_op(context: dg.OpExecutionContext) -> None:
        compute_shard(context.resources, context.get_mapping_key() or "")

    @dg.graph(
        name=f"{asset_name}_in_shards",
        ins={input_name: dg.GraphIn() for input_name in upstream_keys},
    )
    def sharded_graph(**inputs: Any) -> Any:
        planned_shards = split_op.alias("split")(**inputs)
        computed_shards = planned_shards.map(lambda shard: shard_op.alias("shard")(planned=shard))
        return asset.op(**{**inputs, next(iter(inputs)): computed_shards.collect()})

    sharded_asset = dg.AssetsDefinition.from_graph(
        sharded_graph, keys_by_input_name=upstream_keys, keys_by_output_name={"result": asset.key}
    )
    return sharded_asset.map_asset_specs(lambda _: asset.get_asset_spec())
