"""The sensor that sends an alert when a run fails or holds data back."""

import sqlite3
from contextlib import suppress
from operator import attrgetter
from time import monotonic, time
from typing import Final, Self

import dagster as dg
import sqlalchemy as sql
from pydantic import BaseModel

from ghostfleet.instance import get_event_error, to_user_error
from ghostfleet.pipeline.notifications import (
    Alert,
    AlertEvent,
    AlertRejectedError,
    DeliveryError,
    deliver_alert,
)
from ghostfleet.pipeline.service_settings import load_nightly_settings
from ghostfleet_assets.core.tags import HELD_BACK_TAG
from ghostfleet_assets.gates.verdict import MEMBERSHIP_VETO, CheckStatus
from ghostfleet_resources.errors import BudgetExceededError, VetoError
from ghostfleet_resources.workspace import Workspace

_RUN_END_TYPES: Final = (dg.DagsterEventType.RUN_FAILURE, dg.DagsterEventType.RUN_SUCCESS)
_MAX_RUNS_PER_TICK = 100
_MAX_ATTEMPTS_PER_TICK = 5
_DELIVERY_DEADLINE_S = 25
"""No attempt starts later in a tick, because Dagster discards a tick's cursor after 60 s."""
_RETRY_DELAYS_S = (0, 0, 60, 300, 900, *[3600] * 72)
"""The delay after each failed attempt. An alert is dropped after the last, about three days on."""


class _PendingAlert(BaseModel):
    alert: Alert
    failure_count: int = 0
    next_attempt_s: float = 0


class _Cursor(BaseModel):
    """The sensor's stored state. Each alert is retried on its own, so that none blocks another.

    Attributes:
        storage_id: The event log id of the last run end that has been classified.
        pending: The alerts that have yet to be delivered.
    """

    storage_id: int
    pending: list[_PendingAlert] = []

    @classmethod
    def from_context(cls, context: dg.SensorEvaluationContext) -> Self:
        """Parse the cursor. The first tick has none, and skips the existing history."""
        if not context.cursor:
            latest_ids = (
                record.storage_id
                for event_type in _RUN_END_TYPES
                for record in context.instance.fetch_run_status_changes(event_type, 1).records
            )
            return cls(storage_id=max(latest_ids, default=0))
        if context.cursor.isdecimal():  # Stored by 0.1.0.
            return cls(storage_id=int(context.cursor))
        return cls.model_validate_json(context.cursor)


def build_alert_sensor(workspace: Workspace) -> dg.SensorDefinition:
    """Build the sensor. It keeps working while the settings are invalid."""

    @dg.sensor(name="alerts", default_status=dg.DefaultSensorStatus.RUNNING)
    def send_alerts(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Notify nightly.webhook of a failure, a veto, a spent budget or held-back data."""
        cursor, url = _Cursor.from_context(context), load_nightly_settings(workspace).webhook
        for run_end in _fetch_run_ends(context.instance, cursor.storage_id):
            if url and (event := _classify_run(context.instance, run_end.run_id)):
                alert = Alert.from_event(event, workspace.root.name, run_end.run_id)
                cursor.pending.append(_PendingAlert(alert=alert))
            cursor.storage_id = run_end.storage_id
        if url:
            message = _deliver_pending(context.instance, url, cursor.pending)
        else:
            message = "Alerts sent: 0. nightly.webhook is not set."
            cursor.pending.clear()
        context.update_cursor(cursor.model_dump_json())
        return dg.SkipReason(message)

    return send_alerts


def _deliver_pending(instance: dg.DagsterInstance, url: str, pending: list[_PendingAlert]) -> str:
    """Attempt the alerts that are due, remove the finished ones, and describe the results."""
    deadline_s, sent_count, failures = monotonic() + _DELIVERY_DEADLINE_S, 0, []
    due_items = (item for item in pending if item.next_attempt_s <= time())
    for item in sorted(due_items, key=attrgetter("failure_count"))[:_MAX_ATTEMPTS_PER_TICK]:
        if monotonic() > deadline_s:
            break
        try:
            deliver_alert(url, item.alert)
            sent_count += 1
        except DeliveryError as error:
            failures.append(str(error))
            is_rejected = isinstance(error, AlertRejectedError)
            if not is_rejected and item.failure_count < len(_RETRY_DELAYS_S):
                item.next_attempt_s = time() + _RETRY_DELAYS_S[item.failure_count]
                item.failure_count += 1
                continue
            failures.append(f"The alert of run {item.alert.run_id[:8]} was dropped.")
            _log_dropped_alert(instance, item.alert, error)
        pending.remove(item)
    backlog = [f"Alerts to retry: {len(pending)}."] if pending else []
    return " ".join([f"Alerts sent: {sent_count}.", *dict.fromkeys(failures), *backlog])


def _log_dropped_alert(instance: dg.DagsterInstance, alert: Alert, error: DeliveryError) -> None:
    """Note the loss in the run's own log, which outlasts the sensor's recent ticks."""
    if run := instance.get_run_by_id(alert.run_id):
        with suppress(sqlite3.DatabaseError, sql.exc.DatabaseError):
            instance.report_engine_event(f"This run's alert was not delivered. {error}", run)


def _fetch_run_ends(instance: dg.DagsterInstance, after_storage_id: int) -> list[dg.EventLogRecord]:
    """Return the next run ends, oldest first."""
    records: list[dg.EventLogRecord] = []
    for event_type in _RUN_END_TYPES:
        query = dg.RunStatusChangeRecordsFilter(event_type, after_storage_id=after_storage_id)
        result = instance.fetch_run_status_changes(query, _MAX_RUNS_PER_TICK, ascending=True)
        records += result.records
    return sorted(records, key=attrgetter("storage_id"))[:_MAX_RUNS_PER_TICK]


def _classify_run(instance: dg.DagsterInstance, run_id: str) -> AlertEvent | None:
    """Return the event to report for a finished run, or None if it needs no alert."""
    if not (run := instance.get_run_by_id(run_id)):
        return None
    if run.is_success:
        return "held_back" if HELD_BACK_TAG in run.tags else None
    try:
        log_entries = instance.all_logs(run_id)
    except sqlite3.DatabaseError, sql.exc.DatabaseError:  # A corrupt log must not block alerts.
        return "failure"
    return next(filter(None, map(_classify_log_entry, log_entries)), "failure")


def _classify_log_entry(entry: dg.EventLogEntry) -> AlertEvent | None:
    if (check := entry.asset_check_evaluation) and check.check_name == MEMBERSHIP_VETO:
        return "veto" if check.metadata["outcome"].value == CheckStatus.FAIL else None
    error = get_event_error(entry)
    match to_user_error(error) if error else None:
        case BudgetExceededError():
            return "budget_spent"
        case VetoError():
            return "veto"
    return None
