"""The noisy totals of a spend's rides by outcome, the only query that reads held-out vehicles."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.core.ride_outcomes import RideOutcome
from ghostfleet_assets.prior.measurement.query import PER_TRIP
from ghostfleet_assets.prior.model.coverage import HELD_OUT_OUTCOMES, TRAINING_OUTCOMES
from ghostfleet_assets.privacy.counts import add_noise
from ghostfleet_assets.privacy.training_set import RideOutcomes, TrainingSet

COVERAGE_WEIGHTS = {TRAINING_OUTCOMES: 0.5}
"""The held-out table has no weight, because it composes in parallel with all the others."""
_BOUND_FACTOR = 2
"""A unit's rides fall mostly in one cell, so the usual bound would bias the totals downwards."""


def measure_coverage(
    real: TrainingSet, *, training_mu: float, held_out_mu: float
) -> Iterator[tuple[str, Floats, float]]:
    """Yield each table's name, its noisy counts by `RideOutcome` and their standard deviation.

    The result is `training_mu`-GDP for a unit of a training vehicle, and `held_out_mu`-GDP for one
    of a held-out vehicle. A ride adds 1 to one cell, and its outcome depends on no other ride.
    No other mechanism reads held-out units, so `held_out_mu` may be the spend's whole `counts_mu`.
    """
    is_external = real.routed.external_ends.any(axis=1)
    training = real.training_outcomes or RideOutcomes(
        np.where(is_external, RideOutcome.EXTERNAL, RideOutcome.ON_MAP), real.units
    )
    for name, rides, mu in (
        (TRAINING_OUTCOMES, training, training_mu),
        (HELD_OUT_OUTCOMES, real.held_out_outcomes, held_out_mu),
    ):
        if rides:
            ride_count = len(rides.outcome)
            entries = np.ones(ride_count), (np.arange(ride_count), rides.outcome)
            contributions = csr_array(entries, (ride_count, len(RideOutcome)))
            units = replace(rides.units, max_trips=_BOUND_FACTOR * real.units.max_trips)
            yield name, *add_noise(contributions, PER_TRIP, units, mu)
