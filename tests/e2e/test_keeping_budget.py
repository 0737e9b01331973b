"""No error in the input or the settings wastes budget, and every failure is recoverable."""

import json
import shutil
from collections import namedtuple
from datetime import UTC, date, datetime

import networkx as nx
import pandas as pd
import psutil
import pytest

from ghostfleet import api
from ghostfleet_assets.core.fleet import Fleet
from ghostfleet_assets.privacy.ride_matching import get_spend_days, load_fingerprints
from ghostfleet_resources.errors import InputError
from ghostfleet_resources.ledger.ledger import Ledger
from tests.factories.gps_files import (
    add_gps_day,
    edit_gps,
    list_gps_files,
    mask_first_vehicles,
    read_gps,
    rename_vehicles,
    shift_times,
)
from tests.factories.workspaces import change_settings, invoke_cli, run_pipeline

DAILY_TRAINING_TRIPS = pytest.approx(2750, abs=750)
"""The holdout is random, and the count is noisy."""


def list_charged_days(workspace):
    return [
        (spend.first_day.day, spend.last_day.day) for spend in api.budget(workspace.root).spends
    ]


def count_learned_trips(workspace):
    return run_pipeline(workspace, until="route_prior").assets["route_prior"]["noisy_trips"]


def read_manifest(release):
    return json.loads((release / "manifest.json").read_text())


def assert_run_is_rejected(workspace, pattern):
    """The run, the dry run and `doctor` must agree, and none may spend."""
    charged_days = list_charged_days(workspace)
    with pytest.raises(InputError, match=pattern):
        run_pipeline(workspace, if_new=True)
    with pytest.raises(InputError, match=pattern):
        api.budget(workspace.root, dry_run=True)
    assert invoke_cli("doctor", workspace.root).exit_code == 2
    assert list_charged_days(workspace) == charged_days


@pytest.mark.usefixtures("fitted_feeds")
@pytest.mark.parametrize("is_future", [False, True], ids=["a_year_ahead", "after_today"])
def test_run_holds_back_rows_of_vehicles_with_wrong_clocks(published_workspace_copy, is_future):
    offset_days = (datetime.now(UTC).date() - date(2025, 3, 1)).days if is_future else 365

    def shift_clocks(rows):
        is_wrong = mask_first_vehicles(rows, 30)
        return pd.concat([rows[~is_wrong], shift_times(rows[is_wrong], days=offset_days)])

    edit_gps(add_gps_day(published_workspace_copy), shift_clocks)
    run_pipeline(published_workspace_copy, until="route_prior")
    add_gps_day(published_workspace_copy)
    run_pipeline(published_workspace_copy, until="route_prior")
    assert list_charged_days(published_workspace_copy) == [(3, 4), (5, 5), (6, 6)]
    assert len(api.budget(published_workspace_copy.root).next_run.held_back) == 1


def test_run_learns_a_day_that_arrives_after_the_next_one(
    published_workspace_copy, fitted_feeds, tmp_path
):
    late_file = add_gps_day(published_workspace_copy)
    add_gps_day(published_workspace_copy)
    moved_file = late_file.move_into(tmp_path)
    initial_trip_count = count_learned_trips(published_workspace_copy)
    moved_file.move(late_file)
    assert (
        count_learned_trips(published_workspace_copy) - initial_trip_count == DAILY_TRAINING_TRIPS
    )
    assert (fitted_feeds[-1].first_day, fitted_feeds[-1].last_day) == (20_150, 20_153)
    assert api.budget(published_workspace_copy.root).max_epsilon <= 1


@pytest.mark.usefixtures("fitted_feeds")
def test_run_learns_a_depot_that_arrives_after_its_day_was_charged(published_workspace_copy):
    file = add_gps_day(published_workspace_copy)
    rows = read_gps(file)
    rows[~mask_first_vehicles(rows, 75)].to_csv(file, index=False)
    initial_trip_count = count_learned_trips(published_workspace_copy)
    rows[mask_first_vehicles(rows, 75)].to_csv(file.with_stem("depot"), index=False)
    assert 2 * (
        count_learned_trips(published_workspace_copy) - initial_trip_count
    ) == pytest.approx(2750, abs=1200)
    assert list_charged_days(published_workspace_copy) == [(3, 4), (5, 5), (5, 5)]


@pytest.mark.usefixtures("fitted_feeds")
def test_rides_are_new_when_their_hour_arrives_after_its_day_was_charged(
    matched_workspace_copy,
):
    file = list_gps_files(matched_workspace_copy)[0]
    rows = read_gps(file)
    is_late = rows.timestamp.dt.hour == 18
    rows[~is_late].to_csv(file, index=False)
    run_pipeline(matched_workspace_copy, until="route_prior")
    rows.to_csv(file, index=False)
    run_pipeline(matched_workspace_copy, until="route_prior")
    ledger = Ledger(matched_workspace_copy)
    _, spend = ledger.list_spends()
    charged = load_fingerprints(ledger, spend.id, get_spend_days(spend)[0])
    trips = Fleet.load(matched_workspace_copy.projected_trips.get_current()).trips
    start_s, end_s = (time.timestamp() for time in rows.timestamp[is_late].agg(["min", "max"]))
    late_count = ((start_s + 60 < trips.start_s) & (trips.end_s < end_s - 60)).sum()
    assert len(charged.intervals) >= late_count > 50


@pytest.mark.usefixtures("fitted_feeds")
@pytest.mark.parametrize(
    "corrupt",
    [lambda rows: rows.assign(lon=rows.lat, lat=rows.lon), lambda rows: rows.assign(occupied=0)],
    ids=["swapped_axes", "all_vacant"],
)
def test_run_spends_nothing_until_an_invalid_day_is_corrected(published_workspace_copy, corrupt):
    initial_trip_count, file = (
        count_learned_trips(published_workspace_copy),
        add_gps_day(published_workspace_copy),
    )
    content = file.read_bytes()
    edit_gps(file, corrupt)
    assert_run_is_rejected(published_workspace_copy, "2025-03-05")
    file.write_bytes(content)
    assert (
        count_learned_trips(published_workspace_copy) - initial_trip_count == DAILY_TRAINING_TRIPS
    )


@pytest.mark.usefixtures("fitted_feeds")
def test_run_spends_nothing_when_every_vehicle_id_changes_format(published_workspace_copy):
    edit_gps(add_gps_day(published_workspace_copy), rename_vehicles)
    assert_run_is_rejected(published_workspace_copy, r"gps\.new_vehicle_ids_from")
    change_settings(published_workspace_copy, gps={"new_vehicle_ids_from": date(2025, 3, 5)})
    run_pipeline(published_workspace_copy, until="route_prior")
    assert list_charged_days(published_workspace_copy) == [(3, 4), (5, 5)]


@pytest.mark.parametrize(
    ("gps", "setting"),
    [
        ({"first_day": date(2025, 3, 4)}, r"gps\.first_day"),
        ({"last_day": date(2025, 3, 3)}, r"gps\.last_day"),
        ({"occupied_values": ["0"]}, r"gps\.occupied_values"),
        ({"interval_s": 10}, r"gps\.interval_s"),
    ],
)
def test_run_names_a_setting_that_the_stored_model_contradicts(
    published_workspace_copy, gps, setting
):
    change_settings(published_workspace_copy, gps=gps)
    assert_run_is_rejected(published_workspace_copy, f"{setting}.*ghostfleet exclude")


def test_run_names_last_day_when_it_holds_back_new_files(published_workspace_copy):
    change_settings(published_workspace_copy, gps={"last_day": date(2025, 3, 4)})
    add_gps_day(published_workspace_copy)
    assert "gps.last_day" in run_pipeline(published_workspace_copy, if_new=True).skipped


@pytest.mark.parametrize(
    ("module", "function", "field"),
    [(shutil, "disk_usage", "free"), (psutil, "virtual_memory", "available")],
)
def test_run_spends_nothing_when_memory_or_disk_is_insufficient(
    published_workspace_copy, monkeypatch, module, function, field
):
    add_gps_day(published_workspace_copy)
    change_settings(published_workspace_copy, release={"trips": 50_000_000})
    monkeypatch.setattr(module, function, lambda *_: namedtuple("Usage", field)(10**9))
    with pytest.raises(InputError, match=r"release\.trips"):
        run_pipeline(published_workspace_copy, until="route_prior")
    assert list_charged_days(published_workspace_copy) == [(3, 4)]


@pytest.mark.parametrize("only", [None, "synthetic_sample"])
def test_run_rejects_a_free_resample_when_it_exceeds_memory(published_workspace_copy, only):
    sample_id = published_workspace_copy.synthetic_sample.get_current().id
    change_settings(published_workspace_copy, release={"trips": 50_000_000})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(psutil, "virtual_memory", lambda: namedtuple("Usage", "available")(10**9))
        with pytest.raises(InputError, match=r"memory.*release\.trips"):
            run_pipeline(published_workspace_copy, only=only)
    assert published_workspace_copy.synthetic_sample.get_current().id == sample_id


def test_incremental_runs_publish_after_retention_shorter_interval_and_exclusion(
    published_workspace_copy,
):
    def upsample_to_10_s(rows):
        rows = rows.sort_values(["vehicle_id", "timestamp"], ignore_index=True)
        step = rows[["timestamp", "lon", "lat"]].diff().shift(-1)
        is_split = (rows.occupied == 1) & (rows.occupied.shift(-1) == 1)
        is_split &= rows.vehicle_id == rows.vehicle_id.shift(-1)
        interpolated_rows = [
            rows[is_split].assign(
                **{name: rows[name] + step[name] * step_index / 3 for name in step}
            )
            for step_index in (1, 2)
        ]
        return pd.concat([rows, *interpolated_rows]).assign(
            timestamp=lambda r: r.timestamp.dt.floor("s")
        )

    new_file = add_gps_day(published_workspace_copy)
    # Too few vehicles remain for the membership veto, unless it reads the stored days too.
    edit_gps(new_file, lambda rows: upsample_to_10_s(rows[rows.vehicle_id >= "cab-133"]))
    for file in list_gps_files(published_workspace_copy)[:-1]:
        file.unlink()
    change_settings(published_workspace_copy, gps={"last_day": date(2025, 3, 5)})
    feed = read_manifest(run_pipeline(published_workspace_copy, if_new=True).release)["feed"]
    assert (feed["first_day"], feed["last_day"], feed["interval_s"]) == (
        "2025-03-03",
        "2025-03-05",
        30,
    )

    spend_id = api.budget(published_workspace_copy.root).spends[-1].id
    assert (
        invoke_cli(
            "exclude", published_workspace_copy.root, spend_id, "--reason", "misread"
        ).exit_code
        == 0
    )
    manifest = read_manifest(run_pipeline(published_workspace_copy, if_new=True).release)
    assert manifest["feed"]["last_day"] == "2025-03-04"
    assert [spend.excluded for spend in api.budget(published_workspace_copy.root).spends] == [
        None,
        "misread",
    ]
    assert run_pipeline(published_workspace_copy, if_new=True).skipped
    assert all(
        api.audit(published_workspace_copy.root, r.name).passed
        for r in api.releases(published_workspace_copy.root)
    )


def test_incremental_runs_continue_when_map_changes_and_after_update_map(
    published_workspace_copy,
):
    map_file = published_workspace_copy.root / "input" / "roads.graphml"
    graph = nx.read_graphml(map_file, force_multigraph=True)
    graph.remove_edges_from(list(graph.edges)[::250])
    nx.write_graphml(graph, map_file)
    old_edge_count = run_pipeline(published_workspace_copy, if_new=True).assets["road_network"][
        "edges"
    ]
    assert "update-map" in invoke_cli("doctor", published_workspace_copy.root).output

    assert invoke_cli("update-map", published_workspace_copy.root).exit_code == 0
    outcome = run_pipeline(published_workspace_copy, if_new=True)
    assert outcome.assets["road_network"]["edges"] < old_edge_count
    assert list_charged_days(published_workspace_copy) == [(3, 4)]
    assert api.audit(published_workspace_copy.root, outcome.release.name).passed

    add_gps_day(published_workspace_copy)
    run_pipeline(published_workspace_copy, until="checkpoint")
    assert list_charged_days(published_workspace_copy) == [(3, 4), (5, 5)]
