"""No ride is charged twice, and nothing exact reaches a release, whatever happens to the input."""

import pandas as pd
import pytest

from ghostfleet import api
from ghostfleet_resources.errors import InputError, RefusedError
from tests.factories.gps_files import (
    add_gps_day,
    edit_all_gps,
    edit_gps,
    list_gps_files,
    mask_first_vehicles,
    number_rides,
    read_gps,
    rename_vehicles,
    shift_times,
)
from tests.factories.workspaces import change_settings, run_pipeline

pytestmark = pytest.mark.usefixtures("fitted_feeds")


def count_spends(workspace):
    return len(api.budget(workspace.root).spends)


@pytest.mark.parametrize(
    "edit",
    [
        lambda rows: shift_times(rows, days=30),
        lambda rows: rename_vehicles(shift_times(rows, days=30, hours=5)).round(
            {"lon": 4, "lat": 4}
        ),
        # The remaining rides are parts of charged ones.
        lambda rows: shift_times(rows, days=30).assign(
            occupied=rows.occupied.where(rows.timestamp.dt.minute % 20 > 0, 0)
        ),
    ],
    ids=["redated", "redated_renamed_rounded", "redated_split"],
)
def test_run_learns_no_ride_again_when_files_are_exported_with_other_times(
    published_workspace_copy, edit
):
    before = run_pipeline(published_workspace_copy, until="route_prior").assets["route_prior"][
        "noisy_trips"
    ]
    edit_all_gps(published_workspace_copy, edit)
    after = run_pipeline(published_workspace_copy, until="route_prior").assets["route_prior"][
        "noisy_trips"
    ]
    # Only the rides of the incomplete last day, about 150, can have become new.
    assert abs(after - before) < 700 < before / 5


def test_run_charges_nothing_when_only_the_positions_change(published_workspace_copy):
    edit_all_gps(published_workspace_copy, lambda rows: rows.assign(lat=rows.lat + 1.3e-4))
    assert run_pipeline(published_workspace_copy, if_new=True).skipped
    budget = api.budget(published_workspace_copy.root)
    assert (len(budget.spends), len(budget.next_run.held_back)) == (1, 1)


def test_run_names_the_setting_when_corrected_day_first_moves_charged_rides(matched_workspace_copy):
    def write_dates_day_first(rows):
        return rows.assign(timestamp=rows.timestamp.dt.strftime("%d/%m/%Y %H:%M:%S"))

    edit_all_gps(matched_workspace_copy, write_dates_day_first)
    change_settings(matched_workspace_copy, gps={"day_first": True, "clock": "utc"})
    run_pipeline(matched_workspace_copy, until="route_prior")
    change_settings(matched_workspace_copy, gps={"day_first": False})
    with pytest.raises(InputError, match=r"gps\.day_first.*ghostfleet exclude"):
        run_pipeline(matched_workspace_copy, until="route_prior")
    assert count_spends(matched_workspace_copy) == 1


def test_inspect_counts_a_ride_once_when_exports_spell_its_vehicle_differently(
    matched_workspace_copy,
):
    expected = api.inspect(matched_workspace_copy.root)
    for file in list_gps_files(matched_workspace_copy):
        edit_gps(file, rename_vehicles, file.with_stem(f"{file.stem} again"))
    actual = api.inspect(matched_workspace_copy.root)
    assert (actual["trips"], actual["vehicles"]) == (expected["trips"], expected["vehicles"])
    assert actual["dropped"]["duplicate_ride"] == expected["fixes"]


def test_run_rejects_two_spellings_of_a_vehicle_when_the_unit_is_vehicle(matched_workspace_copy):
    change_settings(matched_workspace_copy, privacy={"unit": "vehicle", "epsilon": 8})
    file = list_gps_files(matched_workspace_copy)[0]
    edit_gps(file, rename_vehicles, file.with_stem("again"))
    with pytest.raises(InputError, match="two vehicle ids"):
        run_pipeline(matched_workspace_copy, until="route_prior")
    assert count_spends(matched_workspace_copy) == 0


def test_inspect_keeps_a_ride_whole_when_occupancy_drops_for_one_fix_at_speed(
    matched_workspace_copy,
):
    def drop_occupancy(rows):
        rows = number_rides(rows)
        step_m = 111_000 * (rows.lat.diff() ** 2 + (0.74 * rows.lon.diff()) ** 2) ** 0.5
        is_fast = step_m > 10 * rows.timestamp.diff().dt.total_seconds()
        is_inside = (rows.trip_id == rows.trip_id.shift(5)) & (
            rows.trip_id == rows.trip_id.shift(-5)
        )
        dropouts = rows[is_inside & is_fast & is_fast.shift(-1, fill_value=False)]
        assert dropouts.trip_id.nunique() > 100
        rows.loc[dropouts.drop_duplicates("trip_id").index, "occupied"] = 0
        return rows.drop(columns="trip_id")

    expected = api.inspect(matched_workspace_copy.root)["trips"]
    edit_all_gps(matched_workspace_copy, drop_occupancy)
    assert api.inspect(matched_workspace_copy.root)["trips"] == pytest.approx(expected, abs=3)


def test_run_rejects_the_unit_trip_when_the_feed_marks_no_rides(matched_workspace_copy):
    edit_all_gps(matched_workspace_copy, lambda rows: rows.drop(columns="occupied"))
    with pytest.raises(InputError, match=r"privacy\.unit.*vehicle_day"):
        run_pipeline(matched_workspace_copy, until="route_prior")
    assert count_spends(matched_workspace_copy) == 0


@pytest.mark.parametrize("offset_days", [-1, 3], ids=["day_before", "day_after"])
def test_published_feed_is_unchanged_when_one_ride_is_added_on_an_edge_day(
    matched_workspace_copy, fitted_feeds, offset_days
):
    edit_all_gps(
        matched_workspace_copy, lambda rows: number_rides(rows).dropna().drop(columns="occupied")
    )
    file = list_gps_files(matched_workspace_copy)[0]
    rows = read_gps(file)
    noon = rows.timestamp.min().normalize() + pd.Timedelta(hours=13)
    ride = rows[rows.trip_id == rows[rows.timestamp > noon].trip_id.iloc[0]]
    ride = shift_times(ride, days=offset_days).assign(trip_id="extra", lat=ride.lat + 1.7e-4)
    ride.to_csv(file.with_stem("extra"), index=False)
    run_pipeline(matched_workspace_copy, until="route_prior")
    (feed,) = fitted_feeds
    assert (feed.first_day, feed.last_day, feed.interval_s) == (20_150, 20_151, 30)


def test_interval_and_days_are_unchanged_by_one_fast_device_and_repeated_rows(
    matched_workspace_copy, fitted_feeds
):
    def speed_up_first_vehicles(rows):
        is_fast = mask_first_vehicles(rows, 2)
        fast = [
            track.drop(columns="vehicle_id")
            .drop_duplicates("timestamp")
            .set_index("timestamp")
            .resample("250ms")
            .interpolate()
            .assign(vehicle_id=vehicle, occupied=lambda track: (track.occupied == 1).astype(int))
            .reset_index()
            for vehicle, track in rows[is_fast].groupby("vehicle_id")
        ]
        return pd.concat([rows[~is_fast], rows[~is_fast].head(20_000), *fast])

    expected = api.inspect(matched_workspace_copy.root)
    edit_all_gps(matched_workspace_copy, speed_up_first_vehicles)
    actual = api.inspect(matched_workspace_copy.root)
    for name in ("interval_s", "first_day", "last_complete_day"):
        assert actual[name] == expected[name]
    run_pipeline(matched_workspace_copy, until="route_prior")
    assert fitted_feeds[0].interval_s == 30


@pytest.mark.parametrize(
    ("tables", "setting"),
    [
        ({"privacy": {"epsilon": 0.5}}, "privacy.epsilon"),
        ({"privacy": {"epsilon": 2.0}}, "privacy.epsilon"),
        ({"privacy": {"unit": "vehicle_day", "trips_per_day": 1}}, "privacy.unit"),
        ({"holdout": {"share": 0.25}}, "holdout.share"),
        ({"gps": {"timezone": "Europe/London"}}, "gps.timezone"),
    ],
)
def test_run_exceeds_the_cap_when_a_privacy_setting_changes(
    published_workspace_copy, tables, setting
):
    change_settings(published_workspace_copy, **tables)
    with pytest.raises(RefusedError, match=setting):
        run_pipeline(published_workspace_copy, until="route_prior")
    assert count_spends(published_workspace_copy) == 1


def test_budget_composes_spends_on_the_same_rides_when_the_cap_is_raised(published_workspace_copy):
    change_settings(published_workspace_copy, privacy={"epsilon": 2.0, "lifetime_epsilon": 3.0})
    run_pipeline(published_workspace_copy, until="route_prior")
    composed_epsilon = api.budget(published_workspace_copy.root).max_epsilon
    assert 2.2 < composed_epsilon < 2.4
    add_gps_day(published_workspace_copy)
    run_pipeline(published_workspace_copy, until="route_prior")
    assert api.budget(published_workspace_copy.root).max_epsilon == composed_epsilon


def test_run_rejects_the_unit_trip_when_rides_are_pooled(matched_workspace_copy):
    def add_second_passengers(rows):
        rows = number_rides(rows).dropna().drop(columns="occupied")
        shared = rows.groupby("trip_id").tail(-4)
        return pd.concat([rows, shared.assign(trip_id=shared.trip_id + " second")])

    edit_all_gps(matched_workspace_copy, add_second_passengers)
    with pytest.raises(InputError, match=r"pooled.*vehicle_day"):
        run_pipeline(matched_workspace_copy, until="route_prior")
    assert count_spends(matched_workspace_copy) == 0


def test_no_ride_is_read_twice_when_an_export_has_other_trip_ids_and_fewer_fixes(
    matched_workspace_copy,
):
    workspace = matched_workspace_copy
    edit_all_gps(workspace, lambda rows: number_rides(rows).dropna().drop(columns="occupied"))
    files = list_gps_files(workspace)

    def thin_rides(rows):
        rows = rows.groupby("trip_id").head(-1)
        return rows[rows.groupby("trip_id").cumcount() % 2 == 1].assign(trip_id=rows.trip_id + "b")

    copies = [file.with_stem(f"{file.stem}-copy") for file in files]
    for file, copy in zip(files, copies, strict=True):
        edit_gps(file, thin_rides, copy)
    with pytest.raises(InputError, match="overlapping exports"):
        run_pipeline(workspace, until="route_prior")

    moved_copies = [copy.move_into(workspace.root.parent) for copy in copies]
    run_pipeline(workspace, until="route_prior")
    for file, copy in zip(files, moved_copies, strict=True):
        copy.move(file)
    assert api.budget(workspace.root, dry_run=True).next_run.rides_waiting < 30


def test_late_rides_do_not_advance_the_schedule(published_workspace_copy):
    change_settings(published_workspace_copy, privacy={"days_per_spend": 2})
    file = list_gps_files(published_workspace_copy)[0]

    def select_other_vehicle(rows):
        rows = rows[mask_first_vehicles(rows, 1)]
        return rename_vehicles(rows).assign(lat=rows.lat + 1.7e-4)

    edit_gps(file, select_other_vehicle, file.with_stem("late"))
    add_gps_day(published_workspace_copy)
    assert "privacy.days_per_spend" in run_pipeline(published_workspace_copy, if_new=True).skipped


def test_vehicle_day_is_read_when_retention_leaves_the_end_of_an_overnight_ride(
    matched_workspace_copy,
):
    change_settings(matched_workspace_copy, privacy={"unit": "vehicle_day", "epsilon": 8})
    edit_all_gps(
        matched_workspace_copy, lambda rows: number_rides(rows).dropna().drop(columns="occupied")
    )
    run_pipeline(matched_workspace_copy, until="route_prior")
    edit_gps(
        add_gps_day(matched_workspace_copy),
        lambda r: number_rides(r).dropna().drop(columns="occupied"),
    )
    midnight = pd.Timestamp("2025-03-05", tz="Atlantic/Azores")
    edit_all_gps(
        matched_workspace_copy, lambda rows: rows[rows.timestamp >= midnight] if len(rows) else rows
    )
    run_pipeline(matched_workspace_copy, until="matched_trips")
    next_run = api.budget(matched_workspace_copy.root).next_run
    assert (next_run.charge.first_day.day, next_run.held_back) == (5, [])
