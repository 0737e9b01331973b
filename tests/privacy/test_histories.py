"""Random operating histories never charge a unit twice, and never lose a valid ride.

The test identifies the rides that each spend read by the nearest true fixes, so it does not rely
on the product's fingerprints.
"""

from collections import Counter, defaultdict
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

from ghostfleet_assets.core.arrays import load_arrays
from ghostfleet_assets.core.fleet import TripPartition
from ghostfleet_assets.core.matched_fleet import MatchedFleet
from ghostfleet_assets.core.projection import to_xy
from ghostfleet_assets.demo.workspace import DemoConfig, create_demo
from ghostfleet_assets.privacy import spend_schedule
from ghostfleet_assets.privacy.accounting import group_composed_spends
from ghostfleet_assets.privacy.spend_planning import plan_spend, reserve_spend
from ghostfleet_assets.privacy.training_set import load_training_set
from ghostfleet_resources.ledger import ledger as ledger_module
from ghostfleet_resources.ledger.ledger import Ledger
from tests.factories.gps_files import list_gps_files, number_rides, read_gps, shift_times
from tests.factories.workspaces import change_settings, copy_workspace, run_pipeline

RUN_COUNT = 7
CRS = "EPSG:32626"


class SimulatedKill(BaseException):
    """Simulates SIGKILL inside the reservation's transaction."""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """An empty workspace, and the true rows with each one's ride, vehicle-day and export file."""
    settings = {"privacy": {"epsilon": 8.0, "lifetime_epsilon": 100.0, "trips_per_day": 1}}
    settings["holdout"] = {"share": 1e-9}  # Every ride is then a training ride.
    workspace = create_demo(
        tmp_path_factory.mktemp("fleet"), DemoConfig(vehicles=16, days=5), settings
    )
    files = list_gps_files(workspace)
    rows = number_rides(pd.concat(map(read_gps, files)))
    for file in files:
        file.unlink()
    local_date = rows.timestamp.dt.tz_convert(workspace.load_settings().gps.timezone).dt.date
    start_date = local_date.groupby(rows.trip_id).transform("first")
    # Files are split at midnight and by depot, so an overnight ride spans two.
    depot = np.where(rows.vehicle_id <= "cab-008", " north", " south")
    rows = rows.assign(
        vehicle_day=rows.vehicle_id + start_date.astype(str), file=local_date.astype(str) + depot
    )
    return workspace, rows


class HistorySimulator:
    """Applies random mutations to a workspace's input, and plans a spend after each round."""

    def __init__(self, workspace, rows, unit, rng):
        self.workspace, self.unit, self.rng = workspace, unit, rng
        self.directory = workspace.root / "input" / "gps"
        self.pending = [group for _, group in rows.groupby("file")]
        self.files, self.file_count = {}, 0
        self.true_rows = rows.dropna(subset="trip_id")
        self.tree = KDTree(to_xy(self.true_rows[["lon", "lat"]].to_numpy(), CRS))
        self.units_by_spend, self.rides_by_spend, self.forfeited_rides = {}, {}, set()
        file_counts = self.true_rows.groupby("trip_id").file.nunique()
        self.single_file_rides = file_counts.index[file_counts == 1]
        change_settings(workspace, privacy={"unit": unit})

    def write_file(self, rows):
        self.file_count += 1
        file = self.directory / f"{self.file_count}.csv"
        rows[["vehicle_id", "timestamp", "lon", "lat", "occupied"]].to_csv(file, index=False)
        self.files[file] = rows

    def sample_file(self, *, delete):
        file = list(self.files)[self.rng.integers(len(self.files))]
        if delete:
            file.unlink()
        return self.files.pop(file) if delete else self.files[file]

    def deliver_files(self):
        for _ in range(min(2, len(self.pending))):
            is_out_of_order = self.rng.random() < 0.4
            index = self.rng.integers(min(4, len(self.pending))) if is_out_of_order else 0
            self.write_file(self.pending.pop(index))

    def duplicate_file(self):
        self.write_file(self.sample_file(delete=False))

    def rename_file_and_vehicles(self):
        rows = self.sample_file(delete=self.rng.random() < 0.5)
        self.write_file(rows.assign(vehicle_id="0" + rows.vehicle_id))

    def redate_file(self):
        rows = self.sample_file(delete=self.rng.random() < 0.7)
        self.write_file(shift_times(rows, days=-int(self.rng.integers(20, 200))))

    def round_file(self):
        self.write_file(self.sample_file(delete=True).round({"lon": 5, "lat": 5}))

    def delete_file(self):
        if len(self.files) > 2:
            self.sample_file(delete=True)

    def edit_settings(self):
        edits = [
            {"trips": {"max_gap_s": int(self.rng.integers(40, 300))}},
            {"trips": {"min_fixes": int(self.rng.integers(3, 8))}},
            {"trips": {"max_speed_mps": int(self.rng.integers(20, 45))}},
            {"privacy": {"epsilon": float(self.rng.choice([7, 8]))}},
        ]
        change_settings(self.workspace, **edits[self.rng.integers(len(edits))])

    def identify_rides(self, trips):
        """Return each trip's true row, by the ride to which most of its fixes belong."""
        ride_ids = self.true_rows.trip_id.to_numpy()[self.tree.query(trips.xy)[1]]
        groups = np.split(ride_ids, trips.offsets[1:-1]) if len(trips) else []
        by_ride = self.true_rows.drop_duplicates("trip_id").set_index("trip_id", drop=False)
        return by_ride.loc[[Counter(group).most_common(1)[0][0] for group in groups]]

    def run_scheduled_spend(self, monkeypatch):
        run_pipeline(self.workspace, until="matched_trips")
        ledger, settings = Ledger(self.workspace), self.workspace.load_settings()
        plan = plan_spend(self.workspace, ledger, settings, ())
        if self.rng.random() < 0.25:
            with monkeypatch.context() as patch, suppress(SimulatedKill):
                patch.setattr(ledger_module, "_insert_partitions", raise_simulated_kill)
                reserve_spend(plan, ledger, settings)
            assert ledger.list_spends() == plan.ledger_spends
            return
        self.record_reported_rides(plan)
        reserve_spend(plan, ledger, settings)
        if spend := plan.new_spend:
            rides = self.identify_rides(
                load_training_set(self.workspace, ledger, spend).routed.trips
            )
            assert rides.trip_id.is_unique
            self.rides_by_spend[spend.id] = set(rides.trip_id)
            self.units_by_spend[spend.id] = set(
                rides["trip_id" if self.unit == "trip" else self.unit]
            )
        self.assert_rides_are_charged_or_reported(plan)

    def record_reported_rides(self, plan):
        """Add the rides that the plan reports as lost with their vehicle-day."""
        for day in plan.new_rides.classification.days.values():
            is_forfeited = day.is_forfeited[day.fingerprints.ride_indices]
            trips = load_arrays(TripPartition, day.file).trips.take(is_forfeited)
            self.forfeited_rides.update(self.identify_rides(trips).trip_id)

    def assert_rides_are_charged_or_reported(self, plan):
        trips = MatchedFleet.load(plan.matched, range(plan.metadata.feed.last_day + 1)).routed.trips
        rides = self.identify_rides(trips)
        is_whole = rides.index.isin(self.single_file_rides)
        spends = [*plan.model.charging_spends, *filter(None, [plan.new_spend])]
        charged_rides = set().union(*(self.rides_by_spend[spend.id] for spend in spends))
        missing_rides = set(rides.trip_id[is_whole]) - charged_rides - self.forfeited_rides
        assert len(missing_rides) <= (0 if plan.new_spend else plan.new_rides.count)
        assert self.unit == "vehicle_day" or not self.forfeited_rides

    def assert_shared_units_are_composed(self):
        groups = group_composed_spends(Ledger(self.workspace).list_spends(), self.unit)
        composed = [{spend.id for spend in group} for group in groups]
        spends_by_unit = defaultdict(set)
        for spend_id, units in self.units_by_spend.items():
            for unit in units:
                spends_by_unit[unit].add(spend_id)
        for spend_ids in spends_by_unit.values():
            assert any(spend_ids <= group for group in composed)


def raise_simulated_kill(*_):
    raise SimulatedKill


@pytest.mark.parametrize("unit", ["trip", "vehicle_day"])
@pytest.mark.parametrize("seed", range(2))
def test_spends_share_no_unit_and_lose_no_ride(fleet, tmp_path, monkeypatch, seed, unit):
    # Disable the minimum size of a spend, which this fleet is below.
    for name in ("explain_small_first_spend", "explain_small_later_spend"):
        monkeypatch.setattr(spend_schedule, name, lambda *_: None)
    rng = np.random.default_rng([seed, unit == "trip"])
    history = HistorySimulator(copy_workspace(fleet[0], tmp_path), fleet[1], unit, rng)
    mutations = [
        history.duplicate_file,
        history.rename_file_and_vehicles,
        history.redate_file,
        history.round_file,
        history.delete_file,
        history.edit_settings,
    ]
    for _ in range(RUN_COUNT):
        history.deliver_files()
        for index in rng.choice(len(mutations), 2):
            mutations[index]()
        history.run_scheduled_spend(monkeypatch)
        history.assert_shared_units_are_composed()
    assert history.units_by_spend
