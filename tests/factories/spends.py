"""Factories for spends, training sets and DP-SGD inputs."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import numpy as np
from torch import Tensor

from ghostfleet_assets.privacy.training_set import TrainingSet
from ghostfleet_resources.ledger.records import MechanismParameters, Spend, SpendConfig
from ghostfleet_resources.storage.hashing import generate_id

MECHANISMS = MechanismParameters(counts_mu=0.24, sample_rate=0.01, noise_multiplier=2, steps=60)
_MAX_DAYS_PER_UNIT = 5


def make_training_set(routed, unit="trip", max_trips=5):
    """Group `routed` into privacy units of at most `max_trips` trips, with days in UTC."""
    training_set = TrainingSet.from_trips(routed, "UTC", unit, max_trips)
    day_count = _MAX_DAYS_PER_UNIT if unit == "vehicle" else 1
    return replace(training_set, units=replace(training_set.units, day_count=day_count))


def make_spend(day_offset=0, day_count=1, unit="trip", mechanisms=MECHANISMS, **fields):
    """Make an unreserved spend that starts `day_offset` days after 2024-10-04.

    It has format version 1, which needs no fingerprints, unless `fields` overrides that.
    """
    start = datetime(2024, 10, 4, tzinfo=UTC) + timedelta(days=day_offset)
    config = SpendConfig(
        epsilon=1,
        unit=unit,
        road_network="map",
        timezone="UTC",
        clock="local",
        marks_rides=True,
        interval_s=40,
        holdout_share=0.2,
    )
    return Spend(
        id=generate_id(),
        start=start,
        end=start + timedelta(days=day_count),
        basis=config,
        trips_per_unit=1,
        mechanisms=mechanisms,
        delta=1e-5,
        matched_trips="matched",
        run_id=None,
        **fields,
    )


def replace_config(original, **changes):
    """Return a copy of the spend `original`, with some fields of its `basis` changed."""
    return original.model_copy(update={"basis": original.basis.model_copy(update=changes)})


@dataclass(frozen=True)
class TensorRowSource:
    """A microbatch source for DP-SGD, in which each trip is one row of a tensor."""

    rows: Tensor
    microbatch_count: int = 1

    def split_microbatches(self, trip_indices):
        return [
            indices
            for indices in np.array_split(trip_indices, self.microbatch_count)
            if len(indices)
        ]

    def load_microbatch(self, microbatch):
        return [self.rows[microbatch]]
