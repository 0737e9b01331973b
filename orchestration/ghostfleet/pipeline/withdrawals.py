"""Copies withdrawals, which happen outside any run, to Dagster's event log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from ghostfleet.constants import RELEASE_ASSET
from ghostfleet.dagster_internals import DATA_VERSION_TAG
from ghostfleet.instance import open_instance
from ghostfleet.pipeline.history import translate_history_errors
from ghostfleet_assets.release.assets import build_release_metadata
from ghostfleet_assets.release.checks import iter_check_results
from ghostfleet_assets.release.listing import list_stored_ids, list_withdrawn_ids
from ghostfleet_assets.release.summary import ReleaseSummary
from ghostfleet_resources.errors import GhostfleetError
from ghostfleet_resources.workspace import Workspace

_ASSET_KEY = dg.AssetKey(RELEASE_ASSET)
_MAX_OBSERVATIONS = 10_000
_logger = logging.getLogger(__name__)


def report_withdrawals(workspace: Workspace) -> None:
    """Log each withdrawal that the history lacks, as an observation of `published_release`.

    A failure is only a warning, because the ledger has already recorded the withdrawal.
    """
    if not (withdrawn_ids := list_withdrawn_ids(workspace)):
        return
    with (
        _warn_on_error(),
        translate_history_errors(workspace),
        open_instance(workspace) as instance,
    ):
        records = instance.fetch_observations(_ASSET_KEY, limit=_MAX_OBSERVATIONS).records
        observations = filter(None, (record.asset_observation for record in records))
        reported_ids = {item.tags.get(DATA_VERSION_TAG) for item in observations}
        latest_id = list_stored_ids(workspace)[-1]
        for release_id in withdrawn_ids:
            if release_id not in reported_ids:
                with _warn_on_error():  # A damaged release must not hide the later ones.
                    release = ReleaseSummary.load(workspace, release_id)
                    _report_withdrawal(instance, release, is_latest=release_id == latest_id)


@contextmanager
def _warn_on_error() -> Iterator[None]:
    try:
        yield
    except GhostfleetError as error:
        _logger.warning(f"The UI may still show a withdrawn release as published. {error}")


def _report_withdrawal(
    instance: dg.DagsterInstance, release: ReleaseSummary, *, is_latest: bool
) -> None:
    release_id, metadata = release.manifest.release, build_release_metadata(release)
    description, tags = f"Release {release_id} was withdrawn.", {DATA_VERSION_TAG: release_id}
    if is_latest:  # The asset's page shows only its latest materialization.
        instance.report_runless_asset_event(
            dg.AssetMaterialization(_ASSET_KEY, description, metadata, tags=tags)
        )
        for result in iter_check_results(release):
            evaluation = dg.AssetCheckEvaluation(
                asset_key=_ASSET_KEY,
                check_name=result.check_name or "",
                passed=result.passed,
                metadata=result.metadata,
                severity=result.severity,
                description=result.description,
            )
            instance.report_runless_asset_event(evaluation)
    instance.report_runless_asset_event(
        dg.AssetObservation(_ASSET_KEY, description, metadata=metadata, tags=tags)
    )
