"""Version 1 spends keep their meaning, and the faults that they may hold are accounted for."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from functools import partial

import pytest

from ghostfleet import api
from ghostfleet_assets.privacy import version_1_spends
from ghostfleet_assets.privacy.accounting import compute_guarantee
from ghostfleet_assets.release.publishing import publish_release
from ghostfleet_resources.errors import BudgetExceededError, InputError, RefusedError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.workspace import Workspace
from tests.factories.gps_files import edit_all_gps, edit_gps, list_gps_files, shift_times
from tests.factories.workspaces import change_settings, run_pipeline

pytestmark = pytest.mark.usefixtures("fitted_feeds")


@pytest.fixture
def workspace(version_1_directory):
    return Workspace(version_1_directory / "workspace")


def edit_spend(workspace, edit):
    """Change the stored terms of the fixture's spend, before the ledger is migrated."""
    with closing(sqlite3.connect(workspace.ledger_file)) as db, db:
        terms = json.loads(db.execute("SELECT terms FROM spends").fetchone()[0])
        db.execute("UPDATE spends SET terms = ?", [json.dumps(edit(terms))])


def add_next_day(workspace, edit=lambda rows: rows):
    edit_gps(workspace.root.parent / "2025-03-04.csv", edit, workspace.root / "input/gps/next.csv")


def test_run_charges_nothing_when_rides_of_a_version_1_spend_are_redated(workspace):
    edit_all_gps(workspace, lambda rows: shift_times(rows, days=9))
    assert run_pipeline(workspace, if_new=True).skipped
    assert len(api.budget(workspace.root).spends) == 1


def test_run_charges_nothing_for_late_rides_in_a_version_1_interval(workspace):
    add_next_day(
        workspace, lambda rows: shift_times(rows, days=-1).assign(vehicle_id="b" + rows.vehicle_id)
    )
    assert run_pipeline(workspace, if_new=True).skipped


def test_run_charges_new_days_when_a_version_1_spend_reached_into_the_future(
    workspace, monkeypatch
):
    edit_spend(workspace, lambda terms: terms | {"end": "2026-03-04T01:00:00Z"})
    reservation_date = property(
        lambda spend: date(2025, 3, 3) if spend.format_version == 1 else datetime.now(UTC).date()
    )
    monkeypatch.setattr(
        "ghostfleet_resources.ledger.records.Spend.reservation_date", reservation_date
    )
    add_next_day(workspace)
    run_pipeline(workspace, until="route_prior")
    budget = api.budget(workspace.root)
    assert (budget.spends[-1].first_day, budget.max_epsilon) == (date(2025, 3, 4), 7.981)


def test_budget_composes_version_1_spends_that_read_the_same_rides_under_other_dates(workspace):
    for file in list_gps_files(workspace):
        for day_count in (9, 18):
            copy = file.with_stem(f"{file.stem}-{day_count}")
            edit_gps(file, partial(shift_times, days=day_count), copy)
    with closing(sqlite3.connect(workspace.ledger_file)) as db, db:
        terms = json.loads(db.execute("SELECT terms FROM spends").fetchone()[0])
        for suffix in "yz":
            terms["id"] = terms["id"][:-1] + suffix
            for name in ("start", "end"):
                terms[name] = (datetime.fromisoformat(terms[name]) + timedelta(days=9)).isoformat()
            db.execute(
                "INSERT INTO spends SELECT ?, ?, noisy_counts, 0 FROM spends LIMIT 1",
                [terms["id"], json.dumps(terms)],
            )
    with pytest.raises(BudgetExceededError):
        run_pipeline(workspace, until="route_prior")
    first, second, third = Ledger(workspace).list_spends()
    assert (second.overlaps, set(third.overlaps)) == ((first.id,), {first.id, second.id})
    assert api.budget(workspace.root).max_epsilon > 14


def test_version_1_spend_that_read_rides_twice_must_be_excluded_and_is_not_covered(workspace):
    edit_spend(workspace, lambda terms: terms | {"end": "2025-03-06T01:00:00Z"})
    (file,) = list_gps_files(workspace)
    edit_gps(file, partial(shift_times, days=2), file.with_stem("copy"))
    add_next_day(workspace, partial(shift_times, days=2))
    run_pipeline(workspace, until="matched_trips")
    with pytest.raises(InputError, match="two copies of the same rides"):
        run_pipeline(workspace, until="route_prior")

    (spend,) = Ledger(workspace).list_spends()
    api.exclude(workspace.root, spend.id, reason="Repeated rides")
    change_settings(workspace, gps={"first_day": date(2025, 3, 6), "last_day": date(2025, 3, 6)})
    run_pipeline(workspace, until="route_prior")
    assert compute_guarantee(Ledger(workspace).list_spends(), 1e-5).uncovered_spends == 1


def test_publish_refuses_a_stored_model_whose_epsilon_does_not_hold(workspace, monkeypatch):
    monkeypatch.setattr(version_1_spends, "_has_repeated_rides", lambda *_: True)
    run_pipeline(workspace, only="release_candidate")  # The stored one lacks the newer files.
    with pytest.raises(RefusedError, match="epsilon does not hold"):
        publish_release(workspace, workspace.load_settings(), Ledger(workspace))


def test_guarantee_omits_a_version_1_trip_spend_on_a_feed_without_ride_marks(workspace):
    edit_spend(workspace, lambda terms: terms | {"basis": terms["basis"] | {"marks_rides": False}})
    add_next_day(workspace)
    edit_all_gps(workspace, lambda rows: rows.drop(columns="occupied"))
    privacy = {"unit": "vehicle_day", "trips_per_day": 1, "lifetime_epsilon": 100}
    gps = {"interval_s": 30, "first_day": date(2025, 3, 3), "last_day": date(2025, 3, 4)}
    change_settings(workspace, privacy=privacy, gps=gps, trips={"max_duration_s": 7200})
    with pytest.raises(BudgetExceededError, match=r"gps\.first_day"):
        run_pipeline(workspace, until="route_prior")

    edit_gps(workspace.root / "input/gps/next.csv", lambda rows: shift_times(rows, days=2))
    change_settings(workspace, gps={"first_day": date(2025, 3, 6), "last_day": date(2025, 3, 6)})
    run_pipeline(workspace, until="route_prior")
    total = compute_guarantee(Ledger(workspace).list_spends(), 1e-5)
    assert (total.unit, total.uncovered_spends) == ("vehicle_day", 1)
