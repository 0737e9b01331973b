"""Launches a run on the cluster from this process, and relays what the workers log."""

import logging
from collections.abc import Mapping, Sequence

import dagster as dg
from dagster_postgres.utils import DagsterPostgresException

from ghostfleet.cluster.job import build_reconstructable_job
from ghostfleet.constants import SILENT_CONSOLE_CONFIG
from ghostfleet.dagster_internals import execute_run_iterator
from ghostfleet.instance import EventListener
from ghostfleet_resources.errors import StepError
from ghostfleet_resources.workspace import Workspace


def execute_on_cluster(
    workspace: Workspace,
    instance: dg.DagsterInstance,
    selection: Sequence[dg.AssetKey] | None,
    run_id: str,
    tags: Mapping[str, str],
    listener: EventListener,
) -> None:
    """Execute the release job like `dagster.execute_job`, but with a run id and a listener.

    `listener` receives this process's log entries at once, and a step's when that step ends.
    """

    def handle_local_entry(entry: dg.EventLogEntry) -> None:
        # An engine event's error is repeated by the run's failure, there with its proper type.
        if entry.dagster_event_type is not dg.DagsterEventType.ENGINE_EVENT:
            listener(entry)

    asset_selection = set(selection) if selection else None
    job = build_reconstructable_job(workspace, run_id).get_subset(asset_selection=asset_selection)
    instance.add_event_listener(run_id, handle_local_entry)
    logging.root.addFilter(_is_not_connection_retry)
    try:
        run = instance.create_run_for_job(
            job.get_definition(),
            run_id=run_id,
            run_config=SILENT_CONSOLE_CONFIG,
            tags=tags,
            asset_selection=asset_selection,
        )
        for event in execute_run_iterator(job, run, instance):
            if event.step_key and _is_end_of_step(event):
                for entry in _read_last_attempt(instance, run_id, event.step_key):
                    listener(entry)
    except DagsterPostgresException as error:
        raise StepError(
            "The connection to Postgres, in cluster.database, was lost during the run. Run again "
            "once it is available. Finished work is kept."
        ) from error
    finally:
        logging.root.removeFilter(_is_not_connection_retry)


def _is_end_of_step(event: dg.DagsterEvent) -> bool:
    failed_to_start = event.is_engine_event and event.engine_event_data.error is not None
    return event.is_step_success or event.is_step_failure or failed_to_start


def _read_last_attempt(
    instance: dg.DagsterInstance, run_id: str, step_key: str
) -> list[dg.EventLogEntry]:
    """Read a step's entries from the event log: unlike a task's result, it has the warnings."""
    entries: list[dg.EventLogEntry] = []
    for entry in instance.all_logs(run_id):
        if entry.step_key == step_key:
            if entry.dagster_event_type is dg.DagsterEventType.STEP_START:
                entries.clear()
            entries.append(entry)
    return entries


def _is_not_connection_retry(record: logging.LogRecord) -> bool:
    """Filter out the four lines that Dagster logs for each of its attempts to reach Postgres."""
    return not str(record.msg).startswith("Retrying failed database connection")
