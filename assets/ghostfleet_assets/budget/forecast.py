"""Forecasts the fidelity of the next model, on the demo city's simulated fleet.

Of the real data it uses only the number of training trips, rounded, and it releases nothing. A
large fleet is simulated by a smaller one with less noise, at the same signal-to-noise ratio.
"""

import math
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import duckdb
import numpy as np

from ghostfleet_assets.core.calendar import to_date, to_utc_s
from ghostfleet_assets.core.fleet import Fleet
from ghostfleet_assets.core.matched_fleet import MatchedFleet
from ghostfleet_assets.core.motion import Motion
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.parallel import get_cpu_count
from ghostfleet_assets.core.partitions import parse_partition_day
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.demo.workspace import DemoConfig, create_demo
from ghostfleet_assets.gates.measuring import subsample_indices
from ghostfleet_assets.gates.utility.fidelity import Fidelity, measure_fidelity
from ghostfleet_assets.ingest.assembly import assemble_fleet
from ghostfleet_assets.ingest.raw_gps import InputFiles, build_raw_gps_dataset
from ghostfleet_assets.matching.rides import RideMatcher
from ghostfleet_assets.prior.fitting.fit import fit_prior
from ghostfleet_assets.prior.measurement.counting import build_public_feed, count_with_noise
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.noisy_counts import NoisyHistograms
from ghostfleet_assets.privacy.ride_matching import get_spend_days
from ghostfleet_assets.privacy.spend_planning import SpendPlan
from ghostfleet_assets.privacy.training_set import TrainingSet, load_noisy_counts
from ghostfleet_assets.roads.store import store_network
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import Spend
from ghostfleet_resources.settings.inputs import TripSettings

_MAX_TRIPS = 25_000
_MAX_DAYS = 7
_MIN_VEHICLES = 40
_TRIPS_PER_SHIFT = 22
_HOLDOUT_FRACTION = 0.5
"""So that the two sides of the real-versus-real baseline are equally large."""


@dataclass(frozen=True)
class Forecast:
    """The forecast. Field names are documented JSON keys.

    Attributes:
        synthetic: The prior alone, against held-out simulated trips. Training improves the speeds.
        floor: The simulated training trips against the same held-out ones.
    """

    training_trips: int
    simulated_trips: int
    compared_trips: int
    synthetic: Fidelity
    floor: Fidelity


def forecast_fidelity(plan: SpendPlan, ledger: Ledger) -> Forecast:
    """Forecast for the model that the plan's spends make together."""
    trip_count = _count_training_trips(plan, ledger)
    day_count = len({day for spend in plan.spends for day in get_spend_days(spend)})
    fleet, network = _simulate_fleet(min(trip_count, _MAX_TRIPS), min(day_count, _MAX_DAYS))
    feed, spend = fleet.feed, plan.spends[-1]
    training = TrainingSet.from_trips(
        fleet.routed.take(~fleet.held_out), feed.timezone, spend.basis.unit, spend.trips_per_unit
    )

    # Each spend's noise grows with one unit's bound, and the variances add up.
    noise = math.hypot(*(_get_unit_size(s) / s.mechanisms.counts_mu for s in plan.spends))
    simulated_days = min(day_count, _MAX_DAYS) if spend.basis.unit == "vehicle" else 1
    mu = spend.trips_per_unit * simulated_days / noise * trip_count / len(training.routed)
    simulated_spend = spend.model_copy(
        update={
            "basis": spend.basis.model_copy(update={"timezone": feed.timezone}),
            "mechanisms": spend.mechanisms.model_copy(update={"counts_mu": mu}),
            "declared_days": (to_date(feed.first_day), to_date(int(training.day.max()))),
        }
    )
    held_out = fleet.routed.trips.take(fleet.held_out)
    size = min(len(held_out), len(training.routed))
    synthetic = _sample_prior(training, simulated_spend, feed.interval_s, network, size)
    real = training.routed.trips.take(subsample_indices(len(training.routed), size))
    return Forecast(
        training_trips=trip_count,
        simulated_trips=len(training.routed),
        compared_trips=size,
        synthetic=measure_fidelity(held_out, synthetic, feed.timezone, most_trips=size),
        floor=measure_fidelity(held_out, real, feed.timezone, most_trips=size),
    )


def _count_training_trips(plan: SpendPlan, ledger: Ledger) -> int:
    """Round to two digits, so that an epsilon chosen from it depends little on any one trip."""
    earlier_counts = (
        load_noisy_counts(NoisyHistograms, ledger, spend) for spend in plan.model.spends
    )
    count = len(plan.new_rides.training_days) + sum(c.total_trip_count for c in earlier_counts if c)
    return max(1, int(float(f"{count:.2g}")))


def _get_unit_size(spend: Spend) -> int:
    is_per_day = spend.basis.unit == "vehicle" and spend.format_version > 1
    return spend.trips_per_unit * (len(get_spend_days(spend)) if is_per_day else 1)


def _simulate_fleet(training_trip_count: int, day_count: int) -> tuple[MatchedFleet, RoadNetwork]:
    """Simulate the demo's files, and segment and match them as a run would."""
    shift_count = training_trip_count / (1 - _HOLDOUT_FRACTION) / _TRIPS_PER_SHIFT
    config = DemoConfig(vehicles=max(round(shift_count / day_count), _MIN_VEHICLES), days=day_count)
    with tempfile.TemporaryDirectory() as directory, duckdb.connect() as db:
        demo = create_demo(Path(directory), config, {"holdout": {"share": _HOLDOUT_FRACTION}})
        settings = demo.load_settings()
        network = RoadNetwork.load(store_network(demo, settings.roads))
        files = InputFiles.from_path(demo.resolve_path(settings.gps.path), settings.gps)
        fixes = build_raw_gps_dataset(db, files, demo.private)
        ingested = assemble_fleet(db, fixes, network, settings, b"", demo.projected_trips, {})
        complete_files = [
            file
            for file in ingested.partition_files
            if parse_partition_day(file.name) <= ingested.metadata.feed.last_day
        ]
        fleet = Fleet.from_partitions(ingested.metadata, complete_files or ingested.partition_files)
    with ThreadPoolExecutor(get_cpu_count()) as pool:
        ride_matcher = RideMatcher.build(network, settings, fleet.feed.timezone, pool)
        rides = ride_matcher.match_rides(fleet.trips, fleet.ride)
    return MatchedFleet(fleet.feed, rides.routed, fleet.held_out[rides.trip_indices]), network


def _sample_prior(
    training: TrainingSet, spend: Spend, interval_s: float, network: RoadNetwork, trip_count: int
) -> Trips:
    rng, features = np.random.default_rng(), NetworkFeatures(network)
    counts = count_with_noise(training, features, spend, interval_s=interval_s)
    feed = build_public_feed(counts, spend.basis)
    prior = fit_prior(counts, network, feed, TripSettings(), rng)
    plans = prior.sample_plans(features, trip_count, rng)
    trips = (
        Motion.simulate(plans, rng)
        .to_routed_trips(plans, network, prior.travel_time.period_edge_seconds)
        .trips
    )
    return replace(trips, time_s=to_utc_s(trips.time_s, feed.timezone))
