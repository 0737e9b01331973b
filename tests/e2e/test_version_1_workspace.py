"""A workspace stored by ghostfleet 0.1.0 stays usable. Uses only documented interfaces."""

import json

from click.testing import CliRunner

from ghostfleet import api
from ghostfleet.cli import main


def get_failed_findings(audit):
    return [finding.message for finding in audit.findings if finding.status == "failed"]


def test_version_1_workspace_audits_samples_and_extends(version_1_directory):
    workspace = version_1_directory / "workspace"
    (old_release,) = api.releases(workspace)
    assert CliRunner().invoke(main, ["verify", str(old_release)]).exit_code == 0
    assert get_failed_findings(api.audit(workspace)) == []
    old_budget = api.budget(workspace)
    assert (old_budget.max_epsilon, len(old_budget.spends)) == (7.981, 1)

    # The jitter tests need 100 synthetic vehicles, which the stored size gives only narrowly.
    settings_file = workspace / "ghostfleet.toml"
    settings_file.write_text(settings_file.read_text().replace("trips = 1500", "trips = 8000"))
    resampled = api.run(workspace, quiet=True)
    assert resampled.release not in (None, old_release)
    assert api.budget(workspace).spends == old_budget.spends

    (version_1_directory / "2025-03-04.csv").move_into(workspace / "input" / "gps")
    extended = api.run(workspace, if_new=True, quiet=True)
    manifest = json.loads((extended.release / "manifest.json").read_text())
    assert (manifest["feed"]["first_day"], manifest["feed"]["last_day"]) == (
        "2025-03-03",
        "2025-03-04",
    )
    assert manifest["privacy"]["epsilon"] <= 8
    old_spend, new_spend = api.budget(workspace).spends
    assert old_spend == old_budget.spends[0]
    assert (str(new_spend.first_day), str(new_spend.last_day)) == ("2025-03-04", "2025-03-04")

    for release in (old_release, resampled.release, extended.release):
        assert get_failed_findings(api.audit(workspace, release.name)) == []
    assert len(api.read_release(old_release)) > 0
