"""The `published_release` asset."""

from collections import defaultdict
from typing import Any

import dagster as dg

from ghostfleet_assets.core.assets import build_spends_metadata, build_table_metadata
from ghostfleet_assets.core.links import build_page_link, format_run_link
from ghostfleet_assets.core.tags import PUBLISHED_TAG
from ghostfleet_assets.export.constants import TRAJECTORY_COLUMNS
from ghostfleet_assets.gates.checks import build_verdicts_metadata
from ghostfleet_assets.gates.verdict_resolution import CHECKS_BY_REPORT
from ghostfleet_assets.release.summary import ReleaseSummary
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.workspace import Workspace

_COLUMN_LINEAGE = {column: [f"release_candidate/{column}"] for column in TRAJECTORY_COLUMNS}


@dg.asset(
    deps=["validation_report", "jitter_report"],
    group_name="release",
    kinds={"parquet"},
    metadata=build_table_metadata(TRAJECTORY_COLUMNS, _COLUMN_LINEAGE),
)
def published_release(
    context: dg.AssetExecutionContext,
    workspace: dg.ResourceParam[Workspace],
    settings: dg.ResourceParam[Settings],
    ledger: dg.ResourceParam[Ledger],
) -> dg.MaterializeResult[None]:
    """The candidate, published for sharing. It verifies every verdict, and has no override.

    Each event describes one release at that time. Its audit link shows the present state.
    """
    from ghostfleet_assets.release.publishing import publish_release

    manifest = publish_release(workspace, settings, ledger, run_id=context.run.run_id)
    context.instance.add_run_tags(context.run.run_id, {PUBLISHED_TAG: manifest.release})
    return dg.MaterializeResult(
        data_version=dg.DataVersion(manifest.release),
        metadata=build_release_metadata(ReleaseSummary.load(workspace, manifest.release)),
    )


def build_release_metadata(release: ReleaseSummary) -> dict[str, Any]:
    """Describe a release and its lineage, so that its event stays meaningful after later runs."""
    manifest = release.manifest
    metadata: dict[str, Any] = {"release": manifest.release}
    if withdrawal := release.withdrawal:
        metadata["status"] = f"Withdrawn on {withdrawal.time:%F at %R} UTC. Do not share it."
        metadata["reason"] = withdrawal.reason
    else:
        metadata["status"] = f"Published on {manifest.created:%F at %R} UTC."
    for page_name in ("datasheet", "audit"):
        metadata[page_name] = dg.MetadataValue.url(build_page_link(page_name, manifest.release))
    for asset in CHECKS_BY_REPORT:
        for report in release.list_references(asset):
            metadata[asset] = dg.MetadataValue.url(build_page_link(asset, report.id))
    return metadata | {
        **manifest.privacy.model_dump(include={"epsilon", "delta", "unit"}),
        "dates": f"{manifest.feed.first_day} to {manifest.feed.last_day}",
        **manifest.contents.model_dump(),
        "dagster/row_count": manifest.contents.fixes,
        "checkpoint": release.list_references("checkpoint")[0].id,
        "spends": build_spends_metadata(release.list_model_spends()),
        "input_files": _describe_input_files(release),
        "runs": _tabulate_runs(release),
        "verdicts": build_verdicts_metadata(release.list_verdicts(), manifest.gates_passed),
        "path": dg.MetadataValue.path(release.directory),
        "files": manifest.files,
    }


def _describe_input_files(release: ReleaseSummary) -> dg.MarkdownMetadataValue:
    """Count the files, and link to their names: a file may be named after a real vehicle."""
    counts = [
        f"{details['files']:,} files with {details['rows']:,} rows at the last spend. "
        for details in (item.record.details for item in release.list_artifacts("raw_gps")[:1])
    ]
    audit_link = build_page_link("audit", release.manifest.release)
    return dg.MetadataValue.md(
        f"{''.join(counts)}The [audit page]({audit_link}#inputs) has each file's name and hash."
    )


def _tabulate_runs(release: ReleaseSummary) -> dg.MarkdownMetadataValue:
    """Tabulate the run that built the release's nearest artifact of each asset."""
    run_ids = {"published_release": release.lineage.run_id}
    for reference in release.lineage.artefacts:
        run_ids.setdefault(reference.asset, reference.run_id)
    assets_by_run = defaultdict[str | None, list[str]](list)
    for asset, run_id in run_ids.items():
        assets_by_run[run_id].append(asset)
    rows = (
        f"| {format_run_link(run_id)} | {', '.join(assets)} |\n"
        for run_id, assets in assets_by_run.items()
    )
    return dg.MetadataValue.md(f"| Run | Built |\n|---|---|\n{''.join(rows)}")
