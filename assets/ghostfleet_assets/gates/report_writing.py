"""Runs a report's checks and logs their verdicts, and only then renders the report."""

from dataclasses import replace
from pathlib import Path

from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.synthetic_fleet import SyntheticFleet
from ghostfleet_assets.export.trip_groups import list_trip_groups
from ghostfleet_assets.gates.candidate import CandidateValidator
from ghostfleet_assets.gates.jitter.files import check_exported_files
from ghostfleet_assets.gates.verdict_resolution import (
    VerdictRecorder,
    apply_previous_failures,
    get_veto_reason,
)
from ghostfleet_assets.reports.constants import IMAGE_FILE, PAGE_FILE
from ghostfleet_assets.reports.jitter import plot_offsets, render_jitter_report
from ghostfleet_assets.reports.page import encode_png
from ghostfleet_assets.reports.plotting import plot_synthetic_maps
from ghostfleet_assets.reports.validation import render_validation_report
from ghostfleet_resources.errors import VetoError


def write_validation_report(recorder: VerdictRecorder, validator: CandidateValidator) -> None:
    """Run the membership veto and the utility checks, and write their report.

    Raises:
        VetoError: If a logged veto already blocks the candidate.
    """
    inputs, log = recorder.inputs, recorder.log
    if veto_reason := get_veto_reason(inputs, log.read_history()):
        raise VetoError(veto_reason)
    validation = validator.validate_candidate()
    recorder.record_verdicts(
        [validation.membership, *validation.utility], raw_trace_copy=validation.raw_trace_copy
    )
    validator.confirm_vetoes(log, recorder.run_id)
    subject = (
        f"Candidate {inputs.candidate.id}. {get_veto_reason(inputs, log.read_history()) or ''}"
    )
    image = encode_png(plot_synthetic_maps(validation.network, validation.synthetic))
    _write_files(
        recorder.staging_directory, render_validation_report(validation, subtitle=subject), image
    )


def write_jitter_report(recorder: VerdictRecorder) -> None:
    """Run the jitter tests on the candidate's files, and write their report."""
    inputs, settings = recorder.inputs, recorder.inputs.settings
    groups = list_trip_groups(SyntheticFleet.load(inputs.sample))
    crs = RoadNetwork.load(inputs.network).crs
    result = check_exported_files(
        groups, inputs.candidate.directory, settings.release.formats, crs, settings.jitter
    )
    recorder.record_verdicts(result.verdicts)
    history = recorder.log.read_history()
    verdicts = [apply_previous_failures(verdict, inputs, history) for verdict in result.verdicts]
    image = encode_png(plot_offsets(result.offsets))
    html = render_jitter_report(
        replace(result, verdicts=verdicts), image, f"Candidate {inputs.candidate.id}"
    )
    _write_files(recorder.staging_directory, html, image)


def _write_files(directory: Path, html: str, image: bytes) -> None:
    (directory / PAGE_FILE).write_text(html, encoding="utf-8")
    (directory / IMAGE_FILE).write_bytes(image)
