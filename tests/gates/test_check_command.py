"""`ghostfleet check`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ghostfleet_assets.core.fleet import Fleet
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.projection import to_lonlat
from ghostfleet_assets.gates.verdict import MEMBERSHIP_VETO, UTILITY_CHECKS
from tests.factories.workspaces import invoke_cli


def write_shuffled_real_trips(workspace, rows, file):
    trips = Fleet.load(workspace.projected_trips.get_current()).trips.take(rows)
    lon, lat = to_lonlat(trips.xy, RoadNetwork.load(workspace.road_network.get_current()).crs).T
    columns = {
        "vehicle_id": "cab",
        "trip_id": np.repeat(np.arange(len(trips)), trips.sizes),
        "timestamp": trips.time_s,
        "lon": lon,
        "lat": lat,
    }
    pd.DataFrame(columns).sample(frac=1, random_state=0).to_csv(file, index=False)


def test_check_passes_release_and_leaves_ledger_unchanged(published_workspace_copy):
    ledger_bytes = published_workspace_copy.ledger_file.read_bytes()
    (file,) = published_workspace_copy.releases.glob("*/trajectories.parquet")
    result = invoke_cli("check", published_workspace_copy.root, file, "--json")
    summary = json.loads(result.stdout)
    assert (result.exit_code, summary["passed"]) == (0, True)
    names = [verdict["name"] for verdict in summary["verdicts"]]
    assert names == [MEMBERSHIP_VETO, *UTILITY_CHECKS]
    assert summary["studies"]["jsd_length"] > 0 < summary["studies"]["jsd_length_baseline"]
    assert (
        Path(summary["report"])
        .resolve(strict=True)
        .is_relative_to(published_workspace_copy.private)
    )
    assert published_workspace_copy.ledger_file.read_bytes() == ledger_bytes


def test_check_fails_shuffled_csv_of_real_trips(matched_workspace_copy, tmp_path):
    write_shuffled_real_trips(matched_workspace_copy, np.arange(20), tmp_path / "copy.csv")
    result = invoke_cli("check", matched_workspace_copy.root, tmp_path / "copy.csv")
    assert result.exit_code == 1
    assert result.stdout.startswith("membership_veto: refuse. Raw traces")


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        ("vehicle_id,trip_id,timestamp,lon,lat\n", "no rows"),
        ("vehicle_id,trip_id,timestamp,lon,lat\n1,1,0,nan,0\n", "lon is missing"),
        ("a,b\n1,2\n", "column vehicle_id"),
    ],
)
def test_check_rejects_invalid_file(matched_workspace, tmp_path, content, expected_error):
    (tmp_path / "invalid.csv").write_text(content)
    result = invoke_cli("check", matched_workspace.root, tmp_path / "invalid.csv")
    assert result.exit_code == 2
    assert expected_error in result.stderr
