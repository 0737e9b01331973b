"""Launches the release job from this process, and records it in the workspace's run history."""

import logging
import uuid
from collections.abc import Mapping
from typing import Any

import dagster as dg

from ghostfleet.constants import CODE_LOCATION, RELEASE_JOB, SILENT_CONSOLE_CONFIG
from ghostfleet.dagster_internals import ACTIVE_PLAN_LOGGER
from ghostfleet.definitions import build_definitions
from ghostfleet.instance import open_instance
from ghostfleet.pipeline.dagster_home import require_supported_path
from ghostfleet.pipeline.history import translate_history_errors
from ghostfleet.pipeline.progress import print_event
from ghostfleet.pipeline.run_result import Outcome, RunRecorder
from ghostfleet.pipeline.run_settings import build_override_tags
from ghostfleet_assets.core.tags import IF_NEW_TAG
from ghostfleet_resources.errors import InputError
from ghostfleet_resources.ledger.postgres import is_clustered
from ghostfleet_resources.workspace import Workspace

# Without this tag, the UI omits the run from the job's page.
_REPOSITORY_TAGS = {".dagster/repository": f"__repository__@{CODE_LOCATION}"}
# When `route_prior` is skipped, it warns that steps will run unchecked. They are skipped too.
logging.getLogger(ACTIVE_PLAN_LOGGER).setLevel(logging.ERROR)


def run_assets(
    workspace: Workspace,
    *,
    until: str | None = None,
    only: str | None = None,
    if_new: bool = False,
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Outcome:
    """Materialize the selected assets with their checks. See `api.run` for the parameters.

    Raises:
        GhostfleetError: The run failed.
        KeyboardInterrupt: The run received SIGINT or SIGTERM.
    """
    require_supported_path(workspace)
    run_id = str(uuid.uuid4())
    recorder = RunRecorder(run_id)

    def handle_event(event: dg.EventLogEntry) -> None:
        recorder.handle_event(event)
        if not quiet:
            print_event(event, recorder.outcome)

    definitions = build_definitions(workspace)
    selection = _select_assets(definitions, until, only)
    tags = _REPOSITORY_TAGS | ({IF_NEW_TAG: "true"} if if_new else {})
    if overrides:
        tags |= build_override_tags(workspace.load_settings(), overrides)
    with translate_history_errors(workspace), open_instance(workspace) as instance:
        if is_clustered(workspace):
            from ghostfleet.cluster.launch import execute_on_cluster

            execute_on_cluster(workspace, instance, selection, run_id, tags, handle_event)
        else:
            instance.add_event_listener(run_id, handle_event)
            definitions.resolve_job_def(RELEASE_JOB).execute_in_process(
                SILENT_CONSOLE_CONFIG,
                instance=instance,
                asset_selection=selection,
                run_id=run_id,
                tags=tags,
                raise_on_error=False,
            )
    recorder.raise_on_failure()
    return recorder.outcome


def _select_assets(
    definitions: dg.Definitions, until: str | None, only: str | None
) -> list[dg.AssetKey] | None:
    """Return the keys of the selected assets, or None for all assets."""
    if until and only:
        raise InputError("Give either --until or --only, not both.")
    if not (asset_name := until or only):
        return None
    graph = definitions.resolve_asset_graph()
    asset_names = [key.to_user_string() for key in graph.toposorted_asset_keys]
    if asset_name not in asset_names:
        raise InputError(
            f"There is no asset {asset_name!r}. The assets are {', '.join(asset_names)}."
        )
    selection = dg.AssetSelection.assets(asset_name)
    return list((selection.upstream() if until else selection).resolve(graph))
