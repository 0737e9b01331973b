"""Ablations of the model's components and of the privacy budget, on real data.

    python -m benchmarks.ablations WORKSPACE [--days 7] [--rows NAME ...]

WORKSPACE must have run up to `matched_trips`. Every row trains on its first days, and is scored
against its held-out vehicles. The ledger is not charged, so no result may be published.
"""

import argparse
import copy
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch

from benchmarks.classifier import (
    compute_classifier_auc,
    compute_motion_features,
    compute_trip_features,
)
from ghostfleet_assets.core.calendar import get_local_day, to_date
from ghostfleet_assets.core.matched_fleet import MatchedFleet
from ghostfleet_assets.core.motion import Motion
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.plans import TripPlans
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.diffusion.model.batches import LengthBucketer
from ghostfleet_assets.diffusion.model.condition import ConditionBuilder
from ghostfleet_assets.diffusion.model.scheduler import NUM_TRAIN_TIMESTEPS, timestep_to_angle
from ghostfleet_assets.diffusion.training.examples import NoisedBatchLoader, TripDataset
from ghostfleet_assets.diffusion.training.losses import compute_losses
from ghostfleet_assets.diffusion.training.phases import train_initial_checkpoint
from ghostfleet_assets.diffusion.training.private import PrivateTrainer
from ghostfleet_assets.gates.measuring import subsample_indices
from ghostfleet_assets.gates.utility.fidelity import measure_fidelity
from ghostfleet_assets.prior.fitting.fit import fit_prior
from ghostfleet_assets.prior.measurement.counting import build_public_feed, count_with_noise
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.route_prior import RoutePrior
from ghostfleet_assets.privacy.spend_planning import build_spend, build_spend_config
from ghostfleet_assets.privacy.training_set import FeedEstimate, TrainingSet
from ghostfleet_assets.sampling.alignment import align_motion
from ghostfleet_assets.sampling.sampler import TripSampler
from ghostfleet_resources.ledger.records import Spend
from ghostfleet_resources.settings.generator import ModelSettings, PrivacySettings
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.workspace import Workspace

SAMPLE_TRIP_COUNT = 20_000
LOSSES = ("denoising", "speed", "direction", "road", "transition")
ABLATIONS = {
    "default": {},
    "prior alone, constant speed": {"stop_after": "prior"},
    "phase I alone": {"stop_after": "phase I"},
    "one phase": {"warmup_steps": 0, "split_step": NUM_TRAIN_TIMESTEPS},
    "large": {"size": "large"},
    "no road condition": {"road_condition": False},
    "no attributes": {"attribute_condition": False},
    **{f"no {loss} loss": {"without_losses": (loss,)} for loss in LOSSES},
    **{f"epsilon {epsilon}": {"epsilon": epsilon} for epsilon in (0.5, 2, 4)},
    **{f"S = {timestep}": {"split_step": timestep} for timestep in (200, 300, 500)},
    **{f"{count} sampling steps": {"sampling_steps": count} for count in (2, 3, 16, 200)},
    **{f"unit {unit}": {"unit": unit} for unit in ("vehicle_day", "vehicle")},
}


class ConstantSpeedSampler(TripSampler):
    """Replaces the denoiser with constant speed and no lateral offset."""

    def sample_motion(self, plans: TripPlans) -> Motion:
        """Divide each plan's duration and route evenly among its steps."""
        step_s = (plans.duration_s / plans.step_counts).repeat(plans.step_counts)
        return Motion(plans.step_offsets, step_s, np.ones(len(step_s)), np.zeros(len(step_s)))


class SeededBatchLoader(NoisedBatchLoader):
    """Adds the same diffusion noise for every model, so that their losses are comparable."""

    def sample_noise(self, trips, sequence_length, _):
        """Sample the noise from a generator seeded with the first trip's index."""
        return super().sample_noise(trips, sequence_length, np.random.default_rng(trips[0]))


@dataclass(frozen=True, eq=False)
class AblationStudy:
    """Trains and scores models. Ablations share the training stages whose settings are equal."""

    settings: Settings
    fleet: MatchedFleet
    features: NetworkFeatures
    days: range

    def select_training_trips(self) -> RoutedTrips:
        """Return the trips of training vehicles that start on `days`."""
        day = get_local_day(self.fleet.routed.trips.start_s, self.fleet.feed.timezone)
        return self.fleet.routed.take(np.isin(day, self.days) & ~self.fleet.held_out)

    def select_held_out_trips(self, max_count: int) -> RoutedTrips:
        """Return at most `max_count` trips of held-out vehicles."""
        routed = self.fleet.routed.take(self.fleet.held_out)
        return routed.take(subsample_indices(len(routed), max_count))

    @cache  # noqa: B019
    def measure_prior(self, privacy) -> tuple[RoutePrior, Spend, TrainingSet]:
        """Fit a prior to noisy counts, and return it with its spend and training set."""
        settings, feed = self.settings.model_copy(update={"privacy": privacy}), self.fleet.feed
        config = build_spend_config(settings, "", marks_rides=feed.marks_rides)
        spend = build_spend(settings, config, self.days, matched_id="", run_id=None)
        if config.unit != "trip":
            # A run requires these to be declared when the units are too few to estimate them.
            config = config.model_copy(update={"interval_s": feed.interval_s})
            declared_days = (to_date(self.days[0]), to_date(self.days[-1]))
            spend = spend.model_copy(update={"basis": config, "declared_days": declared_days})
        training_set = TrainingSet.from_trips(
            self.select_training_trips(), feed.timezone, config.unit, spend.trips_per_unit
        )
        counts = count_with_noise(training_set, self.features, spend)
        public_feed, rng = build_public_feed(counts, config), np.random.default_rng()
        prior = fit_prior(counts, self.features.network, public_feed, settings.trips, rng)
        estimate = FeedEstimate(counts.days, counts.interval_s, counts.trips_per_unit)
        return prior, spend, training_set.apply_estimate(estimate)

    def get_prior(self, privacy) -> RoutePrior:
        """Return the prior for these privacy settings."""
        return self.measure_prior(privacy)[0]

    def build_conditioner(self, privacy) -> ConditionBuilder:
        """Build the denoiser's condition builder from the prior's travel times."""
        travel_time = self.get_prior(privacy).travel_time
        return ConditionBuilder(
            self.features.network, travel_time.edge_seconds, travel_time.interval_s
        )

    @cache  # noqa: B019
    def pretrain_model(self, privacy, model):
        """Run phase I."""
        conditioner = self.build_conditioner(privacy)
        return train_initial_checkpoint(self.get_prior(privacy), conditioner, model, "cpu")

    @cache  # noqa: B019
    def train_model(self, privacy, model):
        """Run both phases. Phase I does not depend on `model.split_step`, so it is shared."""
        pretraining_settings = model.model_copy(update={"split_step": ModelSettings().split_step})
        initial = copy.deepcopy(self.pretrain_model(privacy, pretraining_settings))
        prior, spend, training_set = self.measure_prior(privacy)
        trainer = PrivateTrainer(
            initial,
            training_set,
            spend,
            prior.counts.total_trip_count,
            self.build_conditioner(privacy),
            model,
        )
        for step_index in range(spend.mechanisms.steps):
            trainer.step(step_index)
        return trainer.checkpoint

    def run_ablation(self, stop_after=None, sampling_steps=None, epsilon=1.0, unit=None, **changes):
        """Train and score one ablation, and return its table cells."""
        privacy = PrivacySettings(epsilon=epsilon, **({"unit": unit} if unit else {}))
        model = ModelSettings(**changes)
        train = self.pretrain_model if stop_after else self.train_model
        denoiser = train(privacy, model).denoiser
        sampler_type = ConstantSpeedSampler if stop_after == "prior" else TripSampler
        step_count = sampling_steps or model.sampling_steps
        sampler = sampler_type(self.features, self.get_prior(privacy), denoiser, step_count)
        start_s = time.process_time()
        trips = sampler.sample(SAMPLE_TRIP_COUNT, self.settings.trips).rides.trips
        cpu_s = time.process_time() - start_s
        loss = "" if stop_after == "prior" else f"{self.compute_loss(denoiser, privacy):.2f}"
        motion_auc = self.compute_motion_auc(sampler)
        return f"{self.format_scores(trips)} | {motion_auc:.3f} | {loss} | {cpu_s:.0f}"

    def compute_motion_auc(self, sampler: TripSampler):
        """Score the denoiser alone: it follows held-out trips' plans, and nothing is filtered."""
        routed = self.select_held_out_trips(SAMPLE_TRIP_COUNT)
        real, planned = (routed.take(np.arange(start, len(routed), 2)) for start in (0, 1))
        plans, network = (
            TripPlans.from_routed_trips(planned, self.fleet.feed.timezone),
            self.features.network,
        )
        edge_seconds = sampler.prior.travel_time.edge_seconds
        synthetic = align_motion(
            sampler.sample_motion(plans), plans, network, edge_seconds, self.settings.trips
        )
        return compute_classifier_auc(
            *(compute_motion_features(sample.trips) for sample in (real, synthetic))
        )

    def format_scores(self, trips):
        """Compare `trips` with the held-out ones, and return the table cells."""
        real, timezone = self.fleet.routed.trips.take(self.fleet.held_out), self.fleet.feed.timezone
        fidelity = measure_fidelity(real, trips, timezone, most_trips=SAMPLE_TRIP_COUNT)
        jsds = fidelity.jsd_length, fidelity.jsd_duration, fidelity.jsd_density, fidelity.jsd_speed
        samples = (
            sample.take(subsample_indices(len(sample), SAMPLE_TRIP_COUNT))
            for sample in (real, trips)
        )
        auc = compute_classifier_auc(
            *(compute_trip_features(sample, timezone) for sample in samples)
        )
        cells = [f"{jsd:.4f}" for jsd in jsds]
        return " | ".join([*cells, f"{fidelity.travel_time_error_s:.0f}", f"{auc:.3f}"])

    @torch.no_grad()
    def compute_loss(self, denoiser, privacy):
        """Compute the mean denoising loss on held-out trips."""
        routed, conditioner = self.select_held_out_trips(5000), self.build_conditioner(privacy)
        dataset = TripDataset.from_routed_trips(routed, self.fleet.feed.timezone, conditioner)
        loader = SeededBatchLoader(
            dataset, LengthBucketer(3000), 2, timestep_to_angle(NUM_TRAIN_TIMESTEPS)
        )
        losses = [
            compute_losses(denoiser, loader.load_microbatch(microbatch))["denoising"]
            for microbatch in loader.split_microbatches(np.arange(len(routed)))
        ]
        return torch.cat(losses).mean().item()


def main():
    """Print a Markdown table with one row for each ablation."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--rows", nargs="+", choices=ABLATIONS, default=ABLATIONS, metavar="NAME")
    arguments = parser.parse_args()
    workspace = Workspace(arguments.workspace)
    fleet = MatchedFleet.load(workspace.matched_trips.get_current())
    features = NetworkFeatures(RoadNetwork.load(workspace.road_network.get_current()))
    days = range(fleet.feed.first_day, fleet.feed.last_day + 1)[: arguments.days]
    study = AblationStudy(workspace.load_settings(), fleet, features, days)
    training_trips = study.select_training_trips().trips
    print(f"{len(training_trips):,} training trips\n")
    print(
        "| | length | duration | density | speed | time error | AUC | motion AUC | loss | seconds |"
    )
    print(f"{'|---' * 10}|\n| the training trips | {study.format_scores(training_trips)} | | | |")
    for name in arguments.rows:
        print(f"| {name} | {study.run_ablation(**ABLATIONS[name])} |", flush=True)


if __name__ == "__main__":
    main()
