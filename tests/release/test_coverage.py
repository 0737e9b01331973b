"""The coverage statement in the manifest and the datasheet."""

import pytest

from ghostfleet_assets.core.artifact_details import CandidateDetails, PriorDetails, SampleDetails
from ghostfleet_assets.release.coverage import build_coverage_statement
from ghostfleet_assets.release.manifest import verify_release

COUNTS = {
    "fleet_rides": 1_000,
    "represented_rides": 950,
    "external_rides": 100,
    "unmatched_rides": 20,
    "off_map_rides": 50,
    "extrapolated_rides": 0,
    "represented_share": 0.95,
    "omissions": ["About 50 rides lie wholly beyond the map."],
}


def build_statement(*, empty_legs=0, **sample_values):
    prior = PriorDetails(spends=[], epsilon=1, noisy_trips=800, days=1, zones=1)
    sample = SampleDetails(trips=500, vehicles=9, device="cpu", feed={}, **sample_values)
    candidate = CandidateDetails(trips=500, vehicles=9, fixes=1, jitter={}, empty_legs=empty_legs)
    return build_coverage_statement(prior, sample, candidate, holdout_share=0.2)


def test_statement_has_noisy_counts_and_expansion_factor():
    statement = build_statement(coverage=COUNTS, expansion_factor=1.9, empty_legs=400)
    expected = {name: value for name, value in COUNTS.items() if name != "extrapolated_rides"}
    assert statement.model_dump() == expected | {"expansion_factor": 1.9}


@pytest.mark.parametrize(
    ("extrapolated_count", "expected_cause", "expected_external"),
    [(0, "no vacant fixes", 100), (950, "0.1.0", None)],
)
def test_statement_says_why_there_are_no_legs(
    extrapolated_count, expected_cause, expected_external
):
    statement = build_statement(coverage=COUNTS | {"extrapolated_rides": extrapolated_count})
    assert expected_cause in statement.omissions[-1]
    assert statement.external_rides == expected_external
    assert len(COUNTS["omissions"]) == 1


def test_statement_scales_version_1_sample_by_holdout_share():
    statement = build_statement()
    assert (statement.expansion_factor, statement.represented_share) == (2, None)


def test_release_states_coverage_in_manifest_and_datasheet(released_workspace):
    (directory,) = released_workspace.releases.glob("[0-9]*")
    manifest, datasheet = verify_release(directory), (directory / "datasheet.html").read_text()
    assert manifest.contents.shifts == manifest.contents.vehicles
    assert f"Multiply totals by {manifest.coverage.expansion_factor:g}," in datasheet
    assert "There is no empty driving" in datasheet
