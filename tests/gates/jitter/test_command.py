"""`ghostfleet check-jitter`."""

import json
from dataclasses import replace

import geopandas
import pytest

from ghostfleet_assets.export.trajectories import build_trajectory_table, write_trajectories
from ghostfleet_assets.gates.verdict import JITTER_TESTS
from tests.factories.jitter import (
    FAULTS,
    JitterScenario,
    jitter_with_clamping,
    jitter_with_rejection,
    make_bounded_scenario,
)
from tests.factories.workspaces import invoke_cli


@pytest.fixture
def run_check_jitter(tmp_path):
    def run_command(scenario, after_xy, *options, after_name="after.parquet", rows=slice(None)):
        before_file, after_file = tmp_path / "before.parquet", tmp_path / after_name
        write_trajectories(build_trajectory_table(scenario.before, scenario.crs), before_file)
        after_table = build_trajectory_table(replace(scenario.before, xy=after_xy), scenario.crs)
        write_trajectories(after_table[rows], after_file)
        return invoke_cli("check-jitter", before_file, after_file, "--radius", 15, *options)

    return run_command


def test_check_jitter_passes_when_format_and_row_order_differ(run_check_jitter):
    scenario = JitterScenario.from_vehicle_count(300)
    after_xy, reversed_rows = scenario.apply_disc_jitter(), slice(None, None, -1)
    result = run_check_jitter(
        scenario, after_xy, "--json", after_name="after.csv", rows=reversed_rows
    )
    assert result.exit_code == 0
    verdicts = json.loads(result.stdout)["verdicts"]
    assert [(verdict["name"], verdict["outcome"]) for verdict in verdicts] == [
        (name, "pass") for name in JITTER_TESTS
    ]


def test_check_jitter_names_failed_test_and_escapes_file_name(run_check_jitter, tmp_path):
    scenario, report = JitterScenario.from_vehicle_count(300), tmp_path / "report.html"
    after_xy = FAULTS["float32"].apply(scenario)
    result = run_check_jitter(scenario, after_xy, "--report", report, after_name="<i>.parquet")
    assert result.exit_code == 1
    assert "float32" in result.stdout
    assert "lattice" in result.stderr
    page = report.read_text()
    assert 'class="banner refuse"' in page
    assert "&lt;i&gt;.parquet" in page
    assert "<i>" not in page


def test_check_jitter_uses_declared_distribution(run_check_jitter):
    scenario = JitterScenario.from_vehicle_count(300)
    after_xy = scenario.apply_offsets(scenario.rng.normal(0, 15, (len(scenario), 2)))
    assert run_check_jitter(scenario, after_xy, "--law", "gaussian").exit_code == 0
    assert run_check_jitter(scenario, after_xy).exit_code == 1


def test_check_jitter_distinguishes_rejection_sampling_from_clamping(run_check_jitter, tmp_path):
    (scenario, boundary), file = make_bounded_scenario(), tmp_path / "boundary.geojson"
    geopandas.GeoSeries([boundary], crs=scenario.crs).to_crs(4326).to_file(file)
    resampled_xy = jitter_with_rejection(scenario, boundary)
    assert run_check_jitter(scenario, resampled_xy, "--boundary", file).exit_code == 0
    result = run_check_jitter(
        scenario, jitter_with_clamping(scenario, boundary), "--boundary", file
    )
    assert result.exit_code == 1
    assert "clamping" in result.stdout


@pytest.mark.parametrize(
    ("content", "expected_term"),
    [
        ("not a map", "GeoJSON"),
        ('{"type": "Point", "coordinates": [-122, 37]}', "polygon"),
        (
            '{"type": "Polygon", "coordinates": [[[-120,36],[-121,36],[-120,35],[-120,36]]]}',
            "inside",
        ),
    ],
)
def test_check_jitter_rejects_invalid_boundary(run_check_jitter, tmp_path, content, expected_term):
    scenario, file = JitterScenario.from_vehicle_count(200), tmp_path / "boundary.geojson"
    file.write_text(content)
    result = run_check_jitter(scenario, scenario.before.xy, "--boundary", file)
    assert result.exit_code == 2
    assert expected_term in result.stderr


def test_check_jitter_rejects_files_when_rows_differ(run_check_jitter):
    scenario = JitterScenario.from_vehicle_count(200)
    result = run_check_jitter(scenario, scenario.apply_disc_jitter(), rows=slice(1, None))
    assert result.exit_code == 2
    assert "600 fixes" in result.stderr
    assert "599 fixes" in result.stderr


@pytest.mark.parametrize("radius", ["0", "-3", "nan", "inf"])
def test_check_jitter_rejects_invalid_radius(run_check_jitter, radius):
    scenario = JitterScenario.from_vehicle_count(2)
    result = run_check_jitter(scenario, scenario.before.xy, "--radius", radius)
    assert result.exit_code == 2
    assert "radius" in result.stderr
