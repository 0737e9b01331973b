"""The dispatcher's parameters, and their calibration to the chaining model's distributions.

A vehicle's weight is a hazard rate: the rate at which it takes rides of some kind after a given
wait. Calibration is stochastic iterative proportional fitting. It chains some synthetic rides,
measures them as the real ones were measured, and moves each weight by the relative error of its
cell. The weights depend on how dense the rides are, so they are not stored with the prior.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ghostfleet_assets.core import calendar, ragged
from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.synthetic_fleet import MAX_SHIFT_WAIT_S
from ghostfleet_assets.core.trips import compute_norms
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import digitize_values, get_cell_indices
from ghostfleet_assets.prior.model.chaining import (
    SHIFT_SIZE_BOUNDS,
    SHIFT_SIZE_CENTERS,
    TripChainingModel,
)
from ghostfleet_assets.prior.model.shift_statistics import (
    COARSE_WAIT_EDGES_S,
    DEADHEAD_EDGES_M,
    DROPOFF_DISTANCE_EDGES_M,
    SIZE_CLASS_KNOTS,
    VEHICLE_DAY_TABLES,
    WAIT_EDGES_S,
    VehicleDays,
)
from ghostfleet_assets.prior.model.weighted_sampling import invert_histogram_cdf
from ghostfleet_assets.sampling.dispatch import (
    HOME_DISTANCE_STEPS,
    ROWS_PER_WAIT_BIN,
    DispatchRides,
    DispatchWeights,
    NewVehicles,
)

_WAIT_BOUNDS_S = np.concatenate([[0], WAIT_EDGES_S, [2 * WAIT_EDGES_S[-1]]])
_WAITS_S = (_WAIT_BOUNDS_S[:-1] + _WAIT_BOUNDS_S[1:]) / 2
_ON_DUTY_WAITS_S = np.where(_WAITS_S <= MAX_SHIFT_WAIT_S, _WAITS_S, 0)
_HOME_DISTANCES = np.arange(8 * HOME_DISTANCE_STEPS) / HOME_DISTANCE_STEPS
_DROPOFF_DISTANCES_M = np.append(DROPOFF_DISTANCE_EDGES_M[0] / 2, DROPOFF_DISTANCE_EDGES_M * 1.19)
_MAX_SIZE = SHIFT_SIZE_BOUNDS[-1]
_DISTANCE_SAMPLE_SIZE = 100_000
_MAX_ENTRY_RATE = 10.0
_SHRINKAGE = 0.05
"""The pull of `vacancy` towards 0, which keeps it from drifting in hours with few rides."""
_MIN_DISTANCE_PROBABILITY = 0.02
"""A rarer distance between drop-offs is weighted down, because its count is mostly noise."""


class LogFactors(NamedTuple):
    """The calibrated corrections of a `DispatchPolicy`, or steps or limits for them.

    Attributes:
        internal: By cell of `WAIT_BY_DEADHEAD`.
        external: By cell of `EXTERNAL_KIND_BY_WAIT`.
        size_exponents: The powers of a vehicle's relative size, in the columns of
            `DispatchWeights.size`.
        vacancy: By hour. It brings vehicles on duty sooner, and keeps them longer.
        quota: By `SHIFT_SIZE` bin: the probability of a new vehicle's quota.
        quota_scale: On every quota, because some vehicles cannot fill theirs before the day ends.
        breaks: On the probability of a break.
        entry: On the weights of new and off-duty vehicles. It sets how many vehicles are vacant.
        start: On the weight of a new vehicle.
        home_attraction: The decline of the log weight with each `home_scale_m`.
        wait_tilt: On the target probability of the longest waits on duty. The distribution of waits
            skips external rides, so alone it does not fix the total time on duty.
    """

    internal: Floats | float
    external: Floats | float
    size_exponents: Floats | float
    vacancy: Floats | float
    quota: Floats | float
    quota_scale: Floats | float
    breaks: Floats | float
    entry: Floats | float
    start: Floats | float
    home_attraction: Floats | float
    wait_tilt: Floats | float

    def add_steps(self, steps: LogFactors, step_size: float) -> LogFactors:
        """Add `steps`, within limits, so that a target that cannot be met distorts no other."""
        return LogFactors._make(
            np.clip(value + step_size * step, -limit, limit)
            for value, step, limit in zip(self, steps, _LIMITS, strict=True)
        )


_LIMITS = LogFactors(
    internal=3.5,
    external=6,
    size_exponents=3,
    vacancy=2.5,
    quota=3,
    quota_scale=1.5,
    breaks=2,
    entry=5,
    start=4,
    home_attraction=12,
    wait_tilt=0.4,
)
_INITIAL_FACTORS = LogFactors(
    internal=0.0,
    external=np.zeros(VEHICLE_DAY_TABLES[names.EXTERNAL_KIND_BY_WAIT].shape),
    size_exponents=np.zeros(2),
    vacancy=np.zeros(24),
    quota=0.0,
    quota_scale=0.15,
    breaks=0.0,
    entry=0.3,
    start=-1.0,
    home_attraction=0.0,
    wait_tilt=0.0,
)


@dataclass(frozen=True)
class DispatchPolicy:
    """The dispatcher's parameters for one set of rides.

    Attributes:
        model: The target distributions.
        internal_hazards: By cell of `WAIT_BY_DEADHEAD`: the rate per second at which the target's
            waits end, divided by the probability that a random vehicle has that deadhead.
        external_hazards: The rates by cell of `EXTERNAL_KIND_BY_WAIT`.
        hour_probabilities: The rides' distribution over the hours of the day.
        home_scale_m: See `DispatchWeights`.
        cycle_s: The mean time from one departure of a vehicle on duty to the next.
        factors: The calibrated corrections.
    """

    model: TripChainingModel
    internal_hazards: Floats
    external_hazards: Floats
    hour_probabilities: Floats
    home_scale_m: float
    cycle_s: float
    factors: LogFactors = _INITIAL_FACTORS

    @classmethod
    def from_model(
        cls, model: TripChainingModel, rides: DispatchRides, rng: np.random.Generator
    ) -> Self:
        """Build the policy that would meet the targets if demand were uniform and dense."""
        first, second = rng.integers(len(rides.hour), size=(2, _DISTANCE_SAMPLE_SIZE))
        distances_m = compute_norms(rides.origin_xy[first] - rides.destination_xy[second])
        bins, bin_count = digitize_values(distances_m, DEADHEAD_EDGES_M)
        distance_probabilities = (np.bincount(bins, minlength=bin_count) + 10) / len(bins)
        waits = model.wait_probabilities
        coarse_bins, _ = digitize_values(_WAITS_S, COARSE_WAIT_EDGES_S)
        external_waits = model.table_probabilities.get(
            names.EXTERNAL_KIND_BY_WAIT, np.bincount(coarse_bins, waits)[None]
        )
        on_duty_wait_s = waits @ _ON_DUTY_WAITS_S
        return cls(
            model,
            internal_hazards=_compute_hazards(model.wait_deadhead_probabilities, WAIT_EDGES_S)
            / distance_probabilities,
            external_hazards=_compute_hazards(external_waits.T, COARSE_WAIT_EDGES_S).T,
            hour_probabilities=np.bincount(rides.hour, minlength=24) / len(rides.hour),
            home_scale_m=max(float(distances_m.mean()), 1),
            cycle_s=float(np.mean(rides.end_s - rides.start_s) + on_duty_wait_s),
        )

    def build_weights(self) -> DispatchWeights:
        """Expand the parameters into the dispatcher's tables."""
        factors = self.factors
        exit_rates = np.exp(-np.asarray(factors.vacancy))
        exit_rates /= exit_rates @ self.hour_probabilities
        # If new vehicles took most of an hour's rides, vacant ones would never end their waits.
        relative_demand = np.minimum(1, 24 * self.hour_probabilities)
        entry_rates = np.minimum(1 / exit_rates, _MAX_ENTRY_RATE**relative_demand)
        break_probability = self.model.wait_probabilities[_WAITS_S > MAX_SHIFT_WAIT_S].sum()
        relative_sizes = (np.arange(_MAX_SIZE + 1) / self.model.mean_shift_size).clip(0.3, 2)
        return DispatchWeights(
            internal=_refine_wait_bins(self.internal_hazards * np.exp(factors.internal)),
            external=self.external_hazards * np.exp(factors.external),
            size=relative_sizes[:, None] ** factors.size_exponents,
            off_duty=entry_rates * np.exp(factors.entry),
            break_probabilities=break_probability * np.exp(factors.breaks) * exit_rates,
            quota_costs=np.sqrt(exit_rates).clip(0.6, 1.6),
            cycle_s=self.cycle_s,
            home=np.exp(-factors.home_attraction * _HOME_DISTANCES),
            home_scale_m=self.home_scale_m,
        )

    def sample_new_vehicles(
        self, rides: DispatchRides, batch_offsets: Ints, rng: np.random.Generator
    ) -> NewVehicles:
        """Draw the vehicle that each ride would start. A batch is one day of a fleet."""
        batches, mean_size = ragged.get_row_ids(batch_offsets), self.model.mean_shift_size
        hour_counts = np.bincount(np.unique(batches * 24 + rides.hour) // 24)
        rides_per_s = np.diff(batch_offsets) / hour_counts / calendar.HOUR_S
        weights = rides_per_s[batches] / mean_size * self.build_weights().off_duty[rides.hour]
        weights *= np.exp(self.factors.start)
        # A vehicle seldom starts when the day is too short for a usual number of rides.
        remaining_s = rides.start_s[batch_offsets[1:] - 1][batches] - rides.start_s
        possible_sizes = 1 + remaining_s / self.cycle_s
        weights *= np.minimum(1, possible_sizes / mean_size) ** 2
        # Some vehicles are on duty already, but had their last ride before the batch.
        quantiles = rng.random((2, len(batches)))
        waits_s = invert_histogram_cdf(self.model.wait_probabilities, _WAIT_BOUNDS_S, quantiles[0])
        previous_starts_s = rides.start_s - waits_s - rng.permutation(rides.end_s - rides.start_s)
        is_continued = previous_starts_s < rides.start_s[batch_offsets[batches]]
        weights[is_continued & (waits_s <= MAX_SHIFT_WAIT_S)] = np.inf

        size_weights = self.model.shift_size_probabilities * np.exp(self.factors.quota)
        sizes = invert_histogram_cdf(
            size_weights / size_weights.sum(), SHIFT_SIZE_BOUNDS, quantiles[1]
        )
        quotas = 1 + np.floor(sizes - 1) * np.exp(self.factors.quota_scale)
        return NewVehicles(weights, quotas, np.minimum(sizes, possible_sizes).astype(np.int64))

    def compute_steps(self, chained: VehicleDays) -> LogFactors:
        """Return the steps that reduce the errors of `chained`, a result of this policy."""
        model, target = self.model, self._tilt_waits()
        cells = get_cell_indices(names.WAIT_BY_DEADHEAD, chained.build_pair_axes()[1])
        pair_counts = np.bincount(cells, minlength=target.size).reshape(target.shape)
        bins, bin_count = digitize_values(chained.shifts.sizes, SHIFT_SIZE_BOUNDS[1:-1])
        size_counts = np.bincount(bins, minlength=bin_count)

        def observe_table(name: str) -> tuple[Floats, Floats]:
            table = VEHICLE_DAY_TABLES[name]
            observed = table.compute_contributions(chained).sum(axis=0) * table.l2_norm_bound
            observed = observed.reshape(table.shape)
            # A table that was not measured has no error.
            return model.table_probabilities.get(name, observed), observed

        size_error = np.log(model.mean_shift_size / chained.shifts.sizes.mean())
        # The weights can pass over surplus vehicles, but cannot make up for missing ones. So there
        # must be enough for both the total of the waits and the typical one.
        vacancy_error = max(
            _compute_total_error(target, pair_counts, waits_s / self.cycle_s)
            for waits_s in (_ON_DUTY_WAITS_S, np.minimum(_WAITS_S, 2 * self.cycle_s))
        )
        vacant_target, vacant_hours = observe_table(names.VACANT_HOUR)
        hours_per_trip = (vacant_hours.sum() + 1e-9) / len(chained.trips)
        return LogFactors(
            internal=_compute_internal_steps(target, pair_counts),
            external=_compute_external_steps(*observe_table(names.EXTERNAL_KIND_BY_WAIT)),
            size_exponents=_compute_size_steps(*observe_table(names.SIZE_CLASS_BY_WAIT)),
            vacancy=_compute_vacancy_steps(vacant_target, vacant_hours)
            - _SHRINKAGE * self.factors.vacancy,
            quota=0.5 * _compute_count_errors(model.shift_size_probabilities, size_counts),
            quota_scale=size_error
            + _compute_spread_error(model.shift_size_probabilities, size_counts) / 4,
            breaks=0.5 * _compute_total_error(target, pair_counts, _WAITS_S > MAX_SHIFT_WAIT_S),
            entry=4 * vacancy_error,
            start=-4 * size_error,
            home_attraction=_compute_home_step(*observe_table(names.DROPOFF_DISTANCE)),
            wait_tilt=np.log((model.vacant_hours_per_trip or hours_per_trip) / hours_per_trip),
        )

    def _tilt_waits(self) -> Floats:
        """Return the target of waits and deadheads, with the same probability of a break."""
        is_on_duty, waits = _WAITS_S <= MAX_SHIFT_WAIT_S, self.model.wait_probabilities
        tilts = np.exp(self.factors.wait_tilt * _ON_DUTY_WAITS_S / MAX_SHIFT_WAIT_S)
        tilts[is_on_duty] /= np.average(tilts, weights=waits * is_on_duty)
        target: Floats = self.model.wait_deadhead_probabilities * tilts[:, None]
        return target


def _count_at_risk(counts: Floats | Ints) -> Floats:
    """Sum counts by wait bin and outcome into the waits that reach each bin, shape `(n, 1)`."""
    at_risk: Floats = counts.sum(axis=1, keepdims=True)[::-1].cumsum(axis=0)[::-1] + 1e-12
    return at_risk


def _compute_hazards(probabilities: Floats, wait_edges_s: Floats) -> Floats:
    """Convert probabilities by wait bin and outcome into rates per second of waiting."""
    widths_s = np.diff(wait_edges_s, prepend=0, append=2 * wait_edges_s[-1])[:, None]
    mean_at_risk = _count_at_risk(probabilities) - probabilities.sum(axis=1, keepdims=True) / 2
    hazards: Floats = probabilities / (mean_at_risk * widths_s)
    return hazards


def _refine_wait_bins(hazards: Floats) -> Floats:
    """Split each wait bin into rows that follow the trend of its neighbors."""
    slopes = np.gradient(np.log(hazards + 1e-30), axis=0).clip(-1.5, 1.5)
    offsets = (np.arange(ROWS_PER_WAIT_BIN) + 0.5) / ROWS_PER_WAIT_BIN - 0.5
    refined: Floats = hazards[:, None] * np.exp(slopes[:, None] * offsets[:, None])
    return refined.reshape(-1, hazards.shape[1])


def _compute_errors(expected: Floats, observed: Floats | Ints) -> Floats:
    # Unlike a log ratio, this is linear in the count, so small counts do not bias its mean.
    errors: Floats = np.maximum((expected - observed) / (expected + 3), -2)
    return errors


def _compute_count_errors(target: Floats, observed: Floats | Ints) -> Floats:
    """Return the relative error of each count, against `target` scaled to the same total."""
    return _compute_errors(target * observed.sum() / (target.sum() + 1e-12), observed)


def _compute_hazard_errors(target: Floats, observed: Floats | Ints) -> Floats:
    """Compare counts by wait bin and outcome, relative to the waits that last until that bin.

    If waits are too short, every hazard falls and more vehicles are vacant. Plain counts would only
    change which vacant vehicle is chosen.
    """
    return _compute_errors(target * _count_at_risk(observed) / _count_at_risk(target), observed)


def _compute_total_error(target: Floats, observed: Ints, values: Floats | Bools) -> float:
    """Return the log ratio of the sums of `values`, by wait bin, over two `WAIT_BY_DEADHEAD`."""
    expected_sum, observed_sum = (
        counts.sum(axis=1) @ values + 3 for counts in (target * observed.sum(), observed)
    )
    return float(np.log(expected_sum / observed_sum))


def _compute_internal_steps(target: Floats, observed: Ints) -> Floats:
    """Fit hazards, and let the next waits make up for those that the roads do not allow."""
    expected = target.sum(axis=1) * observed.sum()
    deficits = (expected - observed.sum(axis=1)).cumsum() / (expected + 0.02 * observed.sum() + 3)
    deficits[_WAITS_S > MAX_SHIFT_WAIT_S] = 0
    steps: Floats = _compute_hazard_errors(target, observed) + 0.7 * deficits.clip(-1, 1)[:, None]
    return steps


def _compute_external_steps(target: Floats, observed: Floats) -> Floats:
    """Fit hazards after an external destination, and counts for vehicles that leave empty."""
    steps = _compute_count_errors(target, observed)
    steps[::2] = _compute_hazard_errors(target[::2].T, observed[::2].T).T
    return steps


def _compute_size_steps(target: Floats, observed: Floats) -> Floats:
    """Compare two trends with the log size: of short waits, and of waits beyond the map.

    Single cells are too noisy for the few waits of small vehicle-days.
    """
    columns = np.arange(observed.shape[1])
    on_duty_count = np.count_nonzero(COARSE_WAIT_EDGES_S <= MAX_SHIFT_WAIT_S)
    trends = (
        (columns < on_duty_count, -np.log(2) * columns),
        (columns >= 0, columns == columns[-1]),
    )
    return np.array(
        [
            _compute_slope_error(target[:, used], observed[:, used], scores[used])
            for used, scores in trends
        ]
    )


def _compute_slope_error(target: Floats, observed: Floats, scores: Floats | Bools) -> float:
    """Return the least-squares error of the log-linear association of size class and `scores`."""
    if min(total := observed.sum(), target.sum()) <= 0:
        return 0.0
    rows, columns = observed.sum(axis=1) / total, observed.sum(axis=0) / total
    log_sizes = np.log(SIZE_CLASS_KNOTS)
    direction = np.outer(
        rows * (log_sizes - rows @ log_sizes), columns * (scores - columns @ scores)
    )
    target_residuals, residuals = (
        table - np.outer(table.sum(axis=1), table.sum(axis=0))
        for table in (target / target.sum(), observed / total)
    )
    error = (direction * (target_residuals - residuals)).sum() / ((direction**2).sum() + 1e-6)
    return float(np.clip(3 * error, -0.5, 0.5))


def _compute_vacancy_steps(target: Floats, observed: Floats) -> Floats:
    """Respond to this hour and the next, because a vehicle stays on duty after its ride."""
    expected = target * observed.sum() / (target.sum() + 1e-12)
    errors = (expected - observed) / (expected + expected.mean() / 2 + 3)
    steps: Floats = errors + np.append(errors[1:], errors[-1])
    return steps


def _compute_spread_error(target: Floats, observed: Ints) -> float:
    """Compare the spreads of two `SHIFT_SIZE` histograms. Small quotas bind, which narrows it."""
    target_std, observed_std = (
        np.sqrt(np.cov(SHIFT_SIZE_CENTERS, aweights=counts, bias=True) + 1)
        for counts in (target, observed)
    )
    return float(np.log(target_std / observed_std))


def _compute_home_step(target: Floats, observed: Floats) -> float:
    """Compare the mean squared distances between a vehicle-day's drop-offs."""
    weights = observed / (observed + _MIN_DISTANCE_PROBABILITY * observed.sum() + 1e-9)
    moments = weights * _DROPOFF_DISTANCES_M**2
    if min(weights @ target, moments @ target) <= 0:
        return 0.0
    observed_m2, target_m2 = (
        moments @ counts / (weights @ counts) for counts in (observed, target)
    )
    return float(4 * np.log(observed_m2 / target_m2))
