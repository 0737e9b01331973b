"""The `validation_report` and `jitter_report` assets. Reports are written on failure too."""

from collections.abc import Callable

import dagster as dg

from ghostfleet_assets.core.assets import build_materialize_result, get_or_build_artifact
from ghostfleet_assets.core.links import build_page_link
from ghostfleet_assets.gates.checks import build_verdicts_metadata
from ghostfleet_assets.gates.inputs import GateInputs
from ghostfleet_assets.gates.verdict_resolution import (
    VerdictRecorder,
    find_report,
    get_blocking_checks,
    get_effective_verdicts,
)
from ghostfleet_assets.reports.constants import IMAGE_FILE
from ghostfleet_resources.accelerator import Accelerator
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.verdict_log import VerdictLog
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.storage.artifact_store import ArtifactStore, StagedArtifact
from ghostfleet_resources.storage.hashing import generate_id
from ghostfleet_resources.workspace import Workspace


@dg.asset(deps=["release_candidate", "matched_trips"], group_name="gates", kinds={"scipy", "html"})
def validation_report(
    context: dg.AssetExecutionContext,
    workspace: dg.ResourceParam[Workspace],
    settings: dg.ResourceParam[Settings],
    ledger: dg.ResourceParam[Ledger],
    accelerator: dg.ResourceParam[Accelerator],
) -> dg.MaterializeResult[None]:
    """Run the membership veto and the utility checks against the real fleet. Private."""
    from ghostfleet_assets.gates.candidate import CandidateValidator
    from ghostfleet_assets.gates.report_writing import write_validation_report

    inputs, log = GateInputs.load_verified(workspace, settings, ledger), VerdictLog(ledger)
    validator = CandidateValidator(inputs, accelerator)
    validator.confirm_vetoes(log, context.run.run_id)  # A crash may have left one pending.

    def write_report(recorder: VerdictRecorder) -> None:
        write_validation_report(recorder, validator)

    return _materialize_report(context, inputs, log, workspace.validation_report, write_report)


@dg.asset(deps=["release_candidate"], group_name="gates", kinds={"scipy", "html"})
def jitter_report(
    context: dg.AssetExecutionContext,
    workspace: dg.ResourceParam[Workspace],
    settings: dg.ResourceParam[Settings],
    ledger: dg.ResourceParam[Ledger],
) -> dg.MaterializeResult[None]:
    """Run the six tests that the exported files were jittered as the settings declare."""
    from ghostfleet_assets.gates.report_writing import write_jitter_report

    inputs, log = GateInputs.load_verified(workspace, settings, ledger), VerdictLog(ledger)
    return _materialize_report(context, inputs, log, workspace.jitter_report, write_jitter_report)


def _materialize_report(
    context: dg.AssetExecutionContext,
    inputs: GateInputs,
    log: VerdictLog,
    store: ArtifactStore,
    write_report: Callable[[VerdictRecorder], None],
) -> dg.MaterializeResult[None]:
    from ghostfleet_assets.reports.page import to_data_uri

    # The log, not a cache key, decides whether a report is reused: only logged verdicts count.
    logged_report = find_report(inputs, log.read_history(), store)
    report_id = logged_report.id if logged_report else generate_id()

    def build_report(staged: StagedArtifact) -> None:
        run_id = context.run.run_id
        write_report(VerdictRecorder(inputs, log, store, report_id, staged.directory, run_id))

    input_ids = {"release_candidate": inputs.candidate.id, "matched_trips": inputs.matched_trips.id}
    report = get_or_build_artifact(context, store, report_id, input_ids, build_report)
    history = log.read_history()
    verdicts = get_effective_verdicts(inputs, history, store)
    image_uri = to_data_uri((report.directory / IMAGE_FILE).read_bytes())
    return build_materialize_result(
        report,
        candidate=inputs.candidate.id,
        report=dg.MetadataValue.url(build_page_link(store.asset, report.id)),
        verdicts=build_verdicts_metadata(verdicts, get_blocking_checks(inputs, history)),
        picture=dg.MetadataValue.md(f"![Synthetic data only]({image_uri})"),
    )
