"""The size of the whole fleet, and the part of it that a release represents.

It is post-processing of noisy counts and the public holdout share, so it may be published.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel, ValidationError

from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.core.ride_outcomes import RideOutcome
from ghostfleet_assets.prior.model.noisy_counts import NoisyHistograms
from ghostfleet_resources.errors import StorageError
from ghostfleet_resources.storage.artifact_store import Artifact
from ghostfleet_resources.storage.format_version import parse_versioned_json

# Stored table names. Each has one cell per `RideOutcome`.
TRAINING_OUTCOMES = "outcome"
HELD_OUT_OUTCOMES = "held_out_outcome"

_COVERAGE_FILE = "coverage.json"
_FORMAT_VERSION = 1
_EXTRAPOLATION_ERROR = 0.3
"""The assumed relative error of scaling the held-out vehicles' count up to the training ones."""


class Coverage(BaseModel, frozen=True):
    """Noisy ride counts of the whole fleet, held-out vehicles included. Field names are stored.

    A ride counts if it meets the `[trips]` limits and one of the model's spends read it.

    Attributes:
        fleet_rides: All rides. None if a spend of 0.1.0 did not count some kinds.
        represented_rides: The sum of the next three, and a release's default size.
        on_map_rides: The matched rides with both ends on the map.
        external_rides: The matched rides that start or end beyond the map.
        unmatched_rides: The rides on the map that matched no route. Matched ones stand in for them.
        off_map_rides: The rides wholly beyond the map, which are left out.
        extrapolated_rides: The part of `on_map_rides` that is scaled up by the holdout share,
            because a spend of 0.1.0 counted only training vehicles.
        represented_share: `represented_rides` over `fleet_rides`, if that is known.
        omissions: Sentences that say what is left out, and why.
    """

    format_version: int = _FORMAT_VERSION
    fleet_rides: int | None
    represented_rides: int
    on_map_rides: int
    external_rides: int
    unmatched_rides: int
    off_map_rides: int
    extrapolated_rides: int
    represented_share: float | None
    omissions: list[str]

    @classmethod
    def from_counts(cls, spend_counts: Sequence[NoisyHistograms], holdout_share: float) -> Self:
        """Estimate the coverage from each spend's own counts, which must not be merged."""
        complete = [counts for counts in spend_counts if HELD_OUT_OUTCOMES in counts.values]
        partial = [counts for counts in spend_counts if HELD_OUT_OUTCOMES not in counts.values]
        totals = _estimate_totals(complete, holdout_share)
        extrapolated = sum(counts.trip_count for counts in partial) / (1 - holdout_share)
        totals[RideOutcome.ON_MAP] = max(totals[RideOutcome.ON_MAP] + extrapolated, 1)
        on_map, external, unmatched, off_map = map(round, totals.tolist())
        represented = on_map + external + unmatched
        omissions = {
            f"About {off_map:,} rides lie wholly beyond the map, and are left out.": off_map,
            f"About {external:,} rides start or end beyond the map. Only their part on the map is "
            "represented.": external,
            f"About {unmatched:,} rides on the map matched no route. They are counted, and matched "
            "rides stand in for them.": unmatched,
            f"About {round(extrapolated):,} of the rides were learned by ghostfleet 0.1.0, which "
            "counted only training vehicles: their number is scaled up by the holdout share. On "
            "those days, unmatched rides and rides that leave the map are neither counted nor "
            "represented.": partial,
            "Rides that break the limits on length, duration or number of fixes are neither "
            "counted nor represented.": True,
        }
        return cls(
            fleet_rides=None if partial else represented + off_map,
            represented_rides=represented,
            on_map_rides=on_map,
            external_rides=external,
            unmatched_rides=unmatched,
            off_map_rides=off_map,
            extrapolated_rides=round(extrapolated),
            represented_share=None if partial else round(represented / (represented + off_map), 4),
            omissions=[sentence for sentence, applies in omissions.items() if applies],
        )

    @classmethod
    def load(cls, prior: Artifact, counts: NoisyHistograms, holdout_share: float) -> Self:
        """Read the coverage of a `route_prior` artifact.

        Version 1 stored none, so there it is estimated from the prior's `counts`.
        """
        file = prior.directory / _COVERAGE_FILE
        if _COVERAGE_FILE not in prior.record.files:
            return cls.from_counts([counts], holdout_share)
        try:
            return parse_versioned_json(file, file.read_bytes(), cls, _FORMAT_VERSION)
        except (OSError, ValidationError) as error:
            message = f"{file} is missing or damaged. Restore it from a backup."
            raise StorageError(message) from error

    def save(self, directory: Path) -> None:
        """Write the coverage into the directory of a `route_prior` artifact."""
        (directory / _COVERAGE_FILE).write_text(self.model_dump_json(), encoding="utf-8")


def _estimate_totals(spend_counts: Sequence[NoisyHistograms], holdout_share: float) -> Floats:
    """Return the nonnegative number of rides by `RideOutcome`, summed over `spend_counts`.

    The held-out table has far less noise, so the training table is shrunk towards its scaled
    counts. That matters for rare outcomes, and under vehicle-level units.
    """
    if not spend_counts:
        return np.zeros(len(RideOutcome))
    (training, training_variance), (held_out, held_out_variance) = (
        np.sum([counts.flatten_table(table) for counts in spend_counts], axis=0)
        for table in (TRAINING_OUTCOMES, HELD_OUT_OUTCOMES)
    )
    scale = (1 - holdout_share) / holdout_share
    expected = scale * held_out
    prior_variance = (
        _EXTRAPOLATION_ERROR * np.maximum(expected, training)
    ) ** 2 + scale**2 * held_out_variance
    weight = prior_variance / (prior_variance + training_variance)
    totals: Floats = np.maximum(held_out + expected + weight * (training - expected), 0)
    return totals
