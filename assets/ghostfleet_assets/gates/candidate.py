"""Runs the validation on a candidate's exported files and on fresh samples from its model."""

from dataclasses import dataclass, replace
from functools import cached_property

from ghostfleet_assets.core.artifact_details import CandidateDetails, SampleDetails
from ghostfleet_assets.core.synthetic_fleet import SyntheticFleet
from ghostfleet_assets.export.candidate import CandidateSource
from ghostfleet_assets.gates.exported_files import read_candidate
from ghostfleet_assets.gates.inputs import GateInputs
from ghostfleet_assets.gates.membership.synthetic_routes import SyntheticTrips
from ghostfleet_assets.gates.planning.measures import PlanningInput
from ghostfleet_assets.gates.reference import RealReference
from ghostfleet_assets.gates.retirement import RetirementPolicy, VetoedModel
from ghostfleet_assets.gates.validation import (
    ValidationResult,
    get_test_sample_size,
    run_membership_tests,
    validate_trips,
)
from ghostfleet_assets.gates.verdict_resolution import VerdictRecorder
from ghostfleet_resources.accelerator import Accelerator
from ghostfleet_resources.ledger.verdict_log import VerdictLog
from ghostfleet_resources.storage.artifact_store import Artifact
from ghostfleet_resources.storage.hashing import generate_id

_CONFIRMATION_SIZE_FACTOR = 2


@dataclass(frozen=True)
class CandidateValidator:
    """Compares a candidate and its model with the real data, which it loads once."""

    inputs: GateInputs
    accelerator: Accelerator

    @cached_property
    def reference(self) -> RealReference:
        """The real fleet, on the model's road network."""
        return self.inputs.real_data.load_reference(self.inputs.network, self.inputs.settings)

    def validate_candidate(self) -> ValidationResult:
        """Run the membership veto and the utility checks on the candidate's files.

        The veto's power grows with the sample size, so a small release gets extra trips. They are
        from all of the model's days, and a release of fewer days gets a whole test sample of them.
        """
        inputs = self.inputs
        source = CandidateSource.load(inputs.sample, inputs.network)
        exported = read_candidate(inputs.candidate.directory, source)
        before_jitter = source.fleet.rides.trips
        del source
        tested_count = 0 if self._selected_days else len(exported.rides)
        extra_draws = None
        if (missing_count := get_test_sample_size(self.reference.rides) - tested_count) > 0:
            extra_fleet = self._sample_trips(inputs.checkpoints[0], missing_count)
            extra_draws = replace(SyntheticTrips.from_fleet(extra_fleet), routes=None)
        expansion_factor = SampleDetails.from_artifact(inputs.sample).expansion_factor
        return validate_trips(
            self.reference,
            SyntheticTrips.from_fleet(exported),
            planning_input=PlanningInput.from_fleet(exported, expansion_factor),
            before_jitter=before_jitter,
            extra_draws=extra_draws,
            days=self._selected_days,
        )

    def confirm_vetoes(self, log: VerdictLog, run_id: str | None) -> None:
        """Run the single confirmation of each first veto. Its sample is never stored."""
        policy = self.inputs.build_policy(log.read_history())
        for model in policy.list_unconfirmed(self.inputs.spend_ids):
            if checkpoint := self._select_checkpoint(model, policy):
                self._confirm_veto(model, checkpoint, log, run_id)

    @cached_property
    def _selected_days(self) -> range | None:
        return SampleDetails.from_artifact(self.inputs.sample).selected_days

    def _select_checkpoint(self, model: VetoedModel, policy: RetirementPolicy) -> Artifact | None:
        """Return the checkpoint that the confirmation tests, or None if it needs other inputs.

        That is the vetoed checkpoint or, if it is lost, excluded or on an old map, its successor.
        """
        current, network_id = self.inputs.checkpoints[0], self.inputs.network.id
        for checkpoint in filter(model.has_checkpoint, self.inputs.checkpoints):
            return checkpoint if checkpoint.record.inputs["road_network"] == network_id else current
        vetoed_checkpoints = filter(model.has_checkpoint, self.inputs.workspace.checkpoint)
        return None if any(map(policy.is_usable, vetoed_checkpoints)) else current

    def _confirm_veto(
        self, model: VetoedModel, checkpoint: Artifact, log: VerdictLog, run_id: str | None
    ) -> None:
        inputs = self.inputs
        candidate_count = CandidateDetails.from_artifact(inputs.candidate).trips
        vetoed_count = max(candidate_count, get_test_sample_size(self.reference.rides))
        fleet = self._sample_trips(checkpoint, _CONFIRMATION_SIZE_FACTOR * vetoed_count)
        sample = SyntheticTrips.from_fleet(fleet)
        if self._selected_days and checkpoint.id == inputs.checkpoints[0].id:
            # A sample of all days would dilute copies that occur only on the selected days.
            trip_count = _CONFIRMATION_SIZE_FACTOR * candidate_count
            fleet = self._sample_trips(checkpoint, trip_count, self._selected_days)
            sample = sample.append_trips(SyntheticTrips.from_fleet(fleet))
        result = run_membership_tests(self.reference, sample)
        store, report_id = inputs.workspace.veto_confirmation, generate_id()
        input_ids = {"checkpoint": checkpoint.id, "matched_trips": inputs.matched_trips.id}
        with store.write_artifact(report_id, inputs=input_ids, run_id=run_id) as staged:
            staged.details["trips"] = len(sample.rides)
            VerdictRecorder(
                inputs, log, store, report_id, staged.directory, run_id
            ).record_verdicts(
                [result.verdict],
                raw_trace_copy=result.raw_trace_copy,
                checkpoint=checkpoint,
                spend_ids=model.spend_ids,
            )

    def _sample_trips(
        self, checkpoint: Artifact, trip_count: int, days: range | None = None
    ) -> SyntheticFleet:
        from ghostfleet_assets.sampling.sampler import TripSampler  # This imports torch.

        workspace, step_count = self.inputs.workspace, self.inputs.settings.model.sampling_steps
        sampler = TripSampler.from_checkpoint(
            workspace, checkpoint, self.accelerator.get_device(), step_count, days
        )
        return sampler.sample(trip_count, self.inputs.settings.trips)
