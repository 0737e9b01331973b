"""The verdicts with which the latest release was published, as checks of `published_release`.

The reports' checks follow the newest candidate, which may be another one.
"""

from collections.abc import Iterator

import dagster as dg

from ghostfleet_assets.gates.checks import build_check_result
from ghostfleet_assets.gates.verdict import ALWAYS_BLOCKING_CHECKS, CHECK_DESCRIPTIONS
from ghostfleet_assets.release.listing import list_stored_ids
from ghostfleet_assets.release.summary import ReleaseSummary
from ghostfleet_resources.workspace import Workspace

_ASSET_NAME = "published_release"
_WITHDRAWAL_CHECK = "not_withdrawn"
_BLOCKING_NOTE = "This is a record: the check had to pass before the release was published."
_UTILITY_NOTE = "This is a record. A failure is only a warning, unless gates.utility_blocks is set."
_DESCRIPTIONS = {
    name: f"{description} {_BLOCKING_NOTE if name in ALWAYS_BLOCKING_CHECKS else _UTILITY_NOTE}"
    for name, description in CHECK_DESCRIPTIONS.items()
} | {_WITHDRAWAL_CHECK: "This fails once the release is withdrawn."}


@dg.multi_asset_check(
    name=f"{_ASSET_NAME}_checks",
    specs=[
        dg.AssetCheckSpec(name, asset=_ASSET_NAME, description=description)
        for name, description in _DESCRIPTIONS.items()
    ],
    can_subset=True,
)
def release_checks(
    context: dg.AssetCheckExecutionContext, workspace: dg.ResourceParam[Workspace]
) -> Iterator[dg.AssetCheckResult]:
    """Show the latest release's recorded verdicts. Nothing is tested again."""
    selected_names = {key.name for key in context.selected_asset_check_keys}
    for release_id in list_stored_ids(workspace)[-1:]:
        for result in iter_check_results(ReleaseSummary.load(workspace, release_id)):
            if result.check_name in selected_names:
                yield result


def iter_check_results(release: ReleaseSummary) -> Iterator[dg.AssetCheckResult]:
    """Yield the release's recorded verdicts, and whether it has been withdrawn."""
    manifest, withdrawal = release.manifest, release.withdrawal
    for verdict in release.list_verdicts():
        yield build_check_result(_ASSET_NAME, manifest.release, verdict, manifest.gates_passed)
    yield dg.AssetCheckResult(
        asset_key=_ASSET_NAME,
        check_name=_WITHDRAWAL_CHECK,
        passed=withdrawal is None,
        description="The release is withdrawn. Do not share it." if withdrawal else None,
        # The UI renders a description as Markdown, so the user's reason is metadata.
        metadata={"candidate": manifest.release}
        | ({"outcome": "withdrawn", "reason": withdrawal.reason} if withdrawal else {}),
    )
