"""The `route_prior` asset, the only asset that reserves a spend and so charges rides."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import dagster as dg

from ghostfleet_assets.core.artifact_details import PriorDetails
from ghostfleet_assets.core.assets import (
    build_materialize_result,
    build_spends_metadata,
    get_or_build_artifact,
)
from ghostfleet_assets.core.tags import (
    CHARGED_TAG,
    HELD_BACK_TAG,
    IF_NEW_TAG,
    NOTHING,
    PUBLISHED_TAG,
    QUEUE_TAG,
    WAITING_TAG,
)
from ghostfleet_resources.accelerator import Accelerator
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.storage.artifact_store import StagedArtifact
from ghostfleet_resources.storage.hashing import generate_id
from ghostfleet_resources.workspace import Workspace

if TYPE_CHECKING:
    from ghostfleet_assets.privacy.spend_planning import SpendPlan


@dg.asset(
    deps=["road_network", "matched_trips"],
    group_name="model",
    kinds={"python", "numba"},
    output_required=False,
    # The preflight must run on the machine that will train.
    op_tags={QUEUE_TAG: "gpu"},
    description=(
        "Demand, routes, timing and shifts, fitted to noisy counts. Materializing it charges the "
        "new rides of complete days to the ledger; with none, it is reused for free."
    ),
)
def route_prior(
    context: dg.AssetExecutionContext,
    workspace: dg.ResourceParam[Workspace],
    settings: dg.ResourceParam[Settings],
    ledger: dg.ResourceParam[Ledger],
    accelerator: dg.ResourceParam[Accelerator],
) -> Iterator[dg.MaterializeResult[None]]:
    """Run the preflight, charge the new rides, and fit the prior."""
    from ghostfleet_assets.budget.charge_summary import ChargeSummary
    from ghostfleet_assets.budget.preflight import run_preflight
    from ghostfleet_assets.privacy.spend_planning import reserve_spend

    if_new = IF_NEW_TAG in context.run.tags
    preflight = run_preflight(
        workspace, settings, ledger, accelerator, run_id=context.run.run_id, may_wait=if_new
    )
    for finding in preflight.findings:
        if finding.status == "warning":
            context.log.warning(finding.message)
    plan = preflight.require_plan()
    if preflight.held_back:
        context.instance.add_run_tags(context.run.run_id, {HELD_BACK_TAG: "true"})
    summary = ChargeSummary.from_plan(plan, settings)
    charge_metadata = {
        "charged": summary.charged,
        "waiting": summary.waiting,
        "budget": summary.budget,
    }
    context.instance.add_run_tags(
        context.run.run_id, {CHARGED_TAG: NOTHING, WAITING_TAG: summary.waiting}
    )
    if if_new and not preflight.has_unpublished_work:
        reason = f"Skipped. {plan.waiting_reason}"
        context.log.warning(reason)
        context.log_event(dg.AssetObservation(context.asset_key, reason, metadata=charge_metadata))
        context.instance.add_run_tags(
            context.run.run_id, {PUBLISHED_TAG: f"{NOTHING}. {plan.waiting_reason}"}
        )
        return
    if plan.new_rides.count and not plan.new_spend:
        context.log.warning(f"{plan.waiting_reason} This run leaves them out.")

    inputs = {"road_network": plan.model.basis.road_network}
    reusable_ids = (
        prior.id
        for prior in workspace.route_prior
        if PriorDetails.from_artifact(prior).spends == plan.spend_ids
        and prior.record.inputs == inputs
    )

    def build_artifact(staged: StagedArtifact) -> None:
        reserve_spend(plan, ledger, settings)  # After staging, which fails on a full disk.
        context.instance.add_run_tags(context.run.run_id, {CHARGED_TAG: summary.charged})
        _write_prior(staged, plan, workspace, settings, ledger)

    prior_id = next(reusable_ids, generate_id())
    prior = get_or_build_artifact(context, workspace.route_prior, prior_id, inputs, build_artifact)
    metrics = {"days_waiting": 0 if plan.new_spend else len(plan.new_rides.days)}
    if (remaining_count := summary.remaining_spend_count) is not None:
        context.log.warning(f"Spends left under privacy.lifetime_epsilon: {remaining_count}.")
        metrics["spends_left"] = remaining_count
    spends = build_spends_metadata(plan.spends)
    yield build_materialize_result(prior, **charge_metadata, spends=spends, **metrics)


def _write_prior(
    staged: StagedArtifact,
    plan: SpendPlan,
    workspace: Workspace,
    settings: Settings,
    ledger: Ledger,
) -> None:
    import numpy as np

    from ghostfleet_assets.core.arrays import save_arrays
    from ghostfleet_assets.core.network import RoadNetwork
    from ghostfleet_assets.prior.fitting.fit import fit_prior
    from ghostfleet_assets.prior.measurement.counting import (
        build_public_feed,
        load_stored_counts,
        measure_spends,
    )
    from ghostfleet_assets.prior.model.coverage import Coverage
    from ghostfleet_assets.prior.model.route_prior import PRIOR_FILE
    from ghostfleet_assets.privacy.accounting import compute_guarantee

    basis = plan.model.basis
    counts = measure_spends(workspace, ledger, plan.model, plan.spends, basis.road_network)
    network = RoadNetwork.load(workspace.road_network[basis.road_network])
    feed = build_public_feed(counts, basis)
    spend_counts = [load_stored_counts(ledger, spend) for spend in plan.spends]
    coverage = Coverage.from_counts(spend_counts, basis.holdout_share)
    coverage.save(staged.directory)
    rng, ride_count = np.random.default_rng(), coverage.represented_rides
    prior = fit_prior(counts, network, feed, settings.trips, rng, ride_count)
    save_arrays(prior, staged.directory / PRIOR_FILE)
    details = PriorDetails(
        spends=plan.spend_ids,
        epsilon=compute_guarantee(ledger.list_spends(), settings.privacy.delta).epsilon,
        noisy_trips=round(counts.total_trip_count),
        fleet_rides=ride_count,
        days=len(counts.days),
        zones=int(counts.binning.half_edge_zones.max()) + 1,
        trips_per_unit=counts.trips_per_unit,
    )
    staged.details.update(details.model_dump())
