"""Builds a workspace's spends, checkpoints and verdicts without training anything."""

from datetime import UTC, datetime
from itertools import count

from ghostfleet_assets.gates.checkpoint_status import CheckpointStatus
from ghostfleet_assets.gates.retirement import RetirementPolicy
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.verdict_log import (
    CONFIRMATION_ASSET,
    MEMBERSHIP_VETO,
    ArtifactFingerprint,
    InputHashes,
    VerdictLog,
    VerdictRecord,
)
from ghostfleet_resources.settings.template import create_workspace
from tests.factories import spends


class ModelHistory:
    """Ids increase in the order of creation, as they do in a real workspace."""

    def __init__(self, directory):
        values = {"gps": {"path": "gps.csv", "timezone": "UTC"}, "roads": {"source": "map"}}
        self.workspace = create_workspace(directory, values)
        self.ledger = Ledger(self.workspace)
        self._ids = (f"{number:04}" for number in count())

    def add_spend(self, *, is_trained=True):
        spend = spends.make_spend().model_copy(update={"id": next(self._ids)})
        self.ledger.reserve_spend(spend, approve=lambda _: None)
        if is_trained:
            self.ledger.reserve_steps(spend, spend.mechanisms.steps)
        return spend.id

    def add_checkpoint(self, spend_ids, parent=None, **details):
        """Without `trained_spends` in `details`, the record is as in version 1."""
        prior = self._write_artifact(self.workspace.route_prior, {}, {"spends": spend_ids})
        input_ids = {"road_network": "map", "route_prior": prior.id}
        input_ids |= {"checkpoint": parent.id} if parent else {}
        details["spends"] = spend_ids
        return self._write_artifact(self.workspace.checkpoint, input_ids, details)

    def log_veto(self, checkpoint, *, raw_trace_copy=False, version=2):
        """Each call vetoes another sample."""
        changes = {"raw_trace_copy": raw_trace_copy}
        if version == 1:
            changes |= {"format_version": 1, "spends": None}
        self._log_verdict(checkpoint, "validation_report", passed=False, changes=changes)

    def log_confirmation(self, checkpoint, *, passed):
        self._log_verdict(checkpoint, CONFIRMATION_ASSET, passed=passed, changes={})

    def read_policy(self):
        return RetirementPolicy.from_ledger(self.workspace, self.ledger)

    def read_status(self, *spend_ids):
        return CheckpointStatus.from_workspace(self.workspace, self.ledger, spend_ids)

    def _write_artifact(self, store, input_ids, details):
        artifact_id = next(self._ids)
        with store.write_artifact(artifact_id, inputs=input_ids) as staged:
            (staged.directory / "content").write_text(artifact_id)
            staged.details.update(details)
        return store[artifact_id]

    def _log_verdict(self, checkpoint, asset, passed, changes):
        report_id = next(self._ids)
        sample = ArtifactFingerprint(id=report_id, content=report_id)
        record = VerdictRecord(
            time=datetime.now(UTC),
            run_id=None,
            shelf=asset,
            report=report_id,
            verdicts_sha256="",
            binding=InputHashes(**dict.fromkeys(InputHashes.model_fields, "")),
            candidate=sample,
            sample=sample,
            checkpoint=ArtifactFingerprint.from_artifact(checkpoint),
            passed=(MEMBERSHIP_VETO,) if passed else (),
            refused=() if passed else (MEMBERSHIP_VETO,),
            raw_trace_copy=False,
            spends=checkpoint.record.details["spends"],
        )
        VerdictLog(self.ledger).append(record.model_copy(update=changes))
