"""The preflight's checks of the fit to the map, through the command line."""

import json

import pandas as pd

from ghostfleet_assets.demo.workspace import GPS_DIRECTORY
from ghostfleet_resources.ledger.ledger import Ledger
from tests.factories.workspaces import invoke_cli


def test_doctor_reports_fit_of_valid_workspace(matched_workspace_copy):
    result = invoke_cli("doctor", matched_workspace_copy.root, "--json")
    statuses = {finding["topic"]: finding["status"] for finding in json.loads(result.stdout)}
    assert (statuses["fit"], statuses["streets"]) == ("ok", "ok")


def test_run_spends_nothing_when_one_day_is_shifted(matched_workspace_copy):
    workspace = matched_workspace_copy
    file = min(workspace.resolve_path(GPS_DIRECTORY).iterdir())
    fixes = pd.read_csv(file)
    fixes.assign(lon=fixes["lon"] + 0.003, lat=fixes["lat"] - 0.0024).to_csv(file, index=False)

    result = invoke_cli("run", workspace.root, "--until", "matched_trips")
    assert result.exit_code == 0
    assert "gps.crs" in result.output
    for command in ("run", "doctor"):
        result = invoke_cli(command, workspace.root)
        assert result.exit_code == 2
        assert "gps.crs" in result.output
    assert Ledger(workspace).list_spends() == []
