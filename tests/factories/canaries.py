"""Membership inference with canaries, for empirical lower bounds on epsilon.

A canary trip is either in the data or not. An adversary who knows all the other data scores each
output, and predicts membership above a threshold. Under (epsilon, delta)-DP, the true positive
rate is at most exp(epsilon) times the false positive rate, plus delta. So a lower bound above the
claimed epsilon proves a bug.
"""

import math
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from scipy.stats import beta
from torch import nn

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.core.routes import Routes
from ghostfleet_assets.prior.measurement import adaptive
from ghostfleet_assets.prior.measurement.allocation import PART_COUNT
from ghostfleet_assets.prior.measurement.counting import count_with_noise
from ghostfleet_assets.prior.model.axes import BinningScheme
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.privacy import clipping, counts, noise
from ghostfleet_assets.privacy.accounting import calibrate_noise
from ghostfleet_assets.privacy.clipping import PerExampleClipper
from ghostfleet_assets.privacy.sgd import GradientPrivatizer
from ghostfleet_assets.privacy.units import PrivacyUnits
from ghostfleet_resources.settings.generator import ModelSettings, PrivacySettings
from tests.factories import fleets, spends
from tests.factories.empty_legs import simulate_vacant_runs

FAULTS = ("no noise", "no clipping")
_CONFIDENCE = 0.95
_LAP_COUNT = 20
_CANARY_GRADIENT_NORM = 100.0
"""As a multiple of the clip norm."""


class AttackScores(NamedTuple):
    """Per trial, the log-likelihood ratio of the output with the canary to that without it."""

    with_canary: Floats
    without_canary: Floats

    def estimate_mu(self):
        """Estimate the GDP parameter, assuming that the mechanism is Gaussian."""
        mean_difference = self.with_canary.mean() - self.without_canary.mean()
        return float(mean_difference / self.without_canary.std())


def compute_rate_bounds(success_counts, trial_count, tail_probability):
    """Return one-sided Clopper-Pearson bounds, lower and upper, on binomial rates."""
    failure_counts = trial_count - success_counts
    lower = beta.ppf(tail_probability, success_counts, failure_counts + 1)
    upper = beta.isf(tail_probability, success_counts + 1, failure_counts)
    return np.nan_to_num(lower, nan=0), np.nan_to_num(upper, nan=1)


def compute_epsilon_lower_bound(scores, delta):
    """Choose a threshold on half the trials, and bound epsilon by its rates on the other half."""

    def compute_bounds(trials, thresholds):
        trial_count, tail = len(scores.with_canary[trials]), (1 - _CONFIDENCE) / 2
        true_positives, false_positives = (
            trial_count - np.searchsorted(np.sort(side[trials]), thresholds) for side in scores
        )
        min_true_rate, _ = compute_rate_bounds(true_positives, trial_count, tail)
        _, max_false_rate = compute_rate_bounds(false_positives, trial_count, tail)
        return np.log(np.maximum((min_true_rate - delta) / max_false_rate, 1))

    selection, evaluation = slice(0, None, 2), slice(1, None, 2)
    candidates = np.quantile(scores.with_canary[selection], 1 - np.geomspace(0.005, 0.9, 40))
    threshold = candidates[[compute_bounds(selection, candidates).argmax()]]
    return float(compute_bounds(evaluation, threshold)[0])


@contextmanager
def record_noise_inputs(earlier_calls=None):
    """Disable the histograms' noise, and yield a list of each query's `(counts, noise_scale)`.

    Given `earlier_calls`, each query returns the counts that it had then. A neighboring input then
    leads to the same adaptive choices, so the privacy loss of that outcome can be computed.
    """
    calls = []

    def record_call(scaled_counts, noise_scale):
        calls.append((scaled_counts, noise_scale))
        return (earlier_calls or calls)[len(calls) - 1][0]

    with patch.object(counts, "add_discrete_gaussian", record_call):
        yield calls


def attack_histograms(spend, trial_count, *, is_external=False):
    """Score the noisy histograms. Each trial draws noise only for cells that the canary changes."""
    shift = make_canary_shift(is_external=is_external)
    calls = _list_noise_inputs(shift, spend)
    neighbors = calls, _list_noise_inputs(shift.take(np.array([0, 2])), spend, calls)
    scores = np.zeros((2, trial_count))
    for (with_canary, scale), (without_canary, _) in zip(*neighbors, strict=True):
        changed_cells = np.flatnonzero(with_canary != without_canary)
        exact = np.stack([with_canary[changed_cells], without_canary[changed_cells]])
        noisy = counts.add_discrete_gaussian(exact.repeat(trial_count, axis=0).ravel(), scale)
        residuals = noisy.reshape(2, trial_count, len(changed_cells)) - exact.mean(axis=0)
        scores += residuals @ (exact[0] - exact[1]) / scale**2
    return AttackScores(*scores)


def make_canary_shift(*, is_external=False):
    """Make three trips that circle one block. The second is the canary."""
    network, corners = (
        fleets.NETWORK,
        np.array([0, 1, fleets.NODES_PER_SIDE + 1, fleets.NODES_PER_SIDE]),
    )
    lap = [
        np.flatnonzero((network.edge_tail == tail) & (network.edge_head == head))
        for tail, head in zip(corners, np.roll(corners, -1), strict=True)
    ]
    offsets = ragged.sizes_to_offsets(np.array([4 * _LAP_COUNT]))
    route = Routes(offsets, np.concatenate(lap * _LAP_COUNT))
    trip = fleets.simulate_trips(route, np.zeros(1, dtype=int), np.random.default_rng(0))
    return repeat_trip(replace(trip, stored_external_ends=np.full((1, 2), is_external)), 3)


def repeat_trip(routed, trip_count):
    """Return a shift in which the one trip of `routed` is repeated, with waits of 200 s."""
    shift = routed.take(np.zeros(trip_count, dtype=int))
    period_s = routed.trips.duration_s + 200
    shift.trips.time_s[:] += np.arange(trip_count).repeat(shift.trips.sizes) * period_s
    return shift


def allocate_evenly(gains_by_task):
    """Give every task's first table a part of the adaptive budget, which few trips would not."""
    parts = np.array_split(range(PART_COUNT), len(gains_by_task))
    tables = (next(iter(gains)) for gains in gains_by_task.values())
    return dict(zip(tables, map(len, parts), strict=True))


def _list_noise_inputs(routed, spend, earlier_calls=None):
    features = NetworkFeatures(fleets.NETWORK)
    binning = BinningScheme(
        np.arange(len(features.half_edge_edges)) % 16, median_duration_ratio=1.0
    )
    # The stand depends on the number of trips, so the canary changes its legs' cells too.
    stand_xy = fleets.NETWORK.node_xy[2 if len(routed) == 3 else -1]
    vacant = simulate_vacant_runs(routed.trips, stand_xy=stand_xy)
    real = replace(spends.make_training_set(routed), vacant=vacant)
    with (
        record_noise_inputs(earlier_calls) as calls,
        patch.object(adaptive, "allocate_parts", allocate_evenly),
    ):
        count_with_noise(real, features, spend, binning=binning)
    return calls


def attack_sgd(spend, trial_count, trips_per_unit=1):
    """Score every step's gradient. Each canary has its own weight, so one run holds all trials.

    The model is one linear layer, in which a trip's gradient can be directed at a single weight.
    The canaries of the first `trial_count` weights are in the data, and those of the next are not.
    A canary is one privacy unit, whose `trips_per_unit` trips all have the same gradient.
    """
    width, sigma = math.isqrt(2 * trial_count) + 1, spend.mechanisms.noise_multiplier
    model, identity = nn.Linear(width, width, bias=False), torch.eye(width)
    canaries = np.tile(np.arange(trial_count), trips_per_unit)
    kind = "trip" if trips_per_unit == 1 else "vehicle"
    units = PrivacyUnits.from_trips(kind, canaries, canaries, max_trips=trips_per_unit, day_count=1)
    privatizer = GradientPrivatizer(spend, units, len(canaries), max_batch_size=len(canaries))
    source = spends.TensorRowSource(torch.from_numpy(canaries))

    def compute_losses(inputs):
        (trip_indices,) = inputs
        outputs = model(identity[trip_indices % width]) * identity[trip_indices // width]
        return _CANARY_GRADIENT_NORM * outputs.sum(1)

    clipper = PerExampleClipper(model, compute_losses, clip_norm=1)
    scores, rate = np.zeros(2 * trial_count), privatizer.sample_rate
    for _ in range(spend.mechanisms.steps):
        privatizer.set_noisy_gradients(clipper, source)
        gradient = model.weight.grad.flatten()[: 2 * trial_count].double().numpy()
        sums = gradient * privatizer.expected_batch_weight
        scores += np.logaddexp(math.log1p(-rate), math.log(rate) + (sums - 0.5) / sigma**2)
    return AttackScores(*scores.reshape(2, trial_count))


def _return_input(values, _):
    return values


def _return_zero_norms(activations):
    return torch.zeros(len(activations[0].inputs))


def _return_unit_scales(gradients, _):
    return torch.ones(len(gradients))


ATTACKS = {
    "histograms": attack_histograms,
    "DP-SGD": attack_sgd,
    "DP-SGD by vehicle": partial(attack_sgd, trips_per_unit=64),
}
_FAULT_PATCHES = {
    ("histograms", "no noise"): partial(
        patch.object, counts, "add_discrete_gaussian", _return_input
    ),
    ("histograms", "no clipping"): partial(patch.object, counts, "clip_rows", _return_input),
    ("DP-SGD", "no noise"): partial(
        patch.object, noise, noise.sample_standard_normal.__name__, np.zeros
    ),
    ("DP-SGD", "no clipping"): partial(
        patch.object, clipping, clipping._compute_norms.__name__, _return_zero_norms
    ),
    ("DP-SGD by vehicle", "no noise"): partial(
        patch.object, noise, noise.sample_standard_normal.__name__, np.zeros
    ),
    # Each trip is still clipped, so this shows that the audit depends on the unit's clipping.
    ("DP-SGD by vehicle", "no clipping"): partial(
        patch.object, clipping, clipping._compute_unit_scales.__name__, _return_unit_scales
    ),
}


def make_default_spend():
    """Make a spend whose mechanisms are calibrated for the default settings."""
    return spends.make_spend(mechanisms=calibrate_noise(PrivacySettings(), ModelSettings()))


def run_attack(mechanism, spend, trial_count, fault=None):
    """Score a mechanism of `ATTACKS`, optionally with one of `FAULTS` injected."""
    with _FAULT_PATCHES[mechanism, fault]() if fault else nullcontext():
        return ATTACKS[mechanism](spend, trial_count)
