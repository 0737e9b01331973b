"""Validity limits on trips, from the `[trips]` settings. Real and synthetic trips share them."""

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools
from ghostfleet_assets.core.trips import Trips
from ghostfleet_resources.settings.inputs import TripSettings


def is_within_limits(trips: Trips, limits: TripSettings) -> Bools:
    """Return whether each trip satisfies every limit, shape `(trip_count,)`."""
    is_valid: Bools = ~np.any(list(find_limit_violations(trips, limits).values()), axis=0)
    return is_valid


def find_limit_violations(trips: Trips, limits: TripSettings) -> dict[str, Bools]:
    """Map each drop reason to a mask of the trips that violate its limit."""
    is_speed_valid = trips.step_m <= limits.max_speed_mps * trips.step_s
    return {
        "too_few_fixes": trips.sizes < limits.min_fixes,
        "too_short": trips.length_m < limits.min_length_m,
        "too_brief": trips.duration_s < limits.min_duration_s,
        "too_long": trips.duration_s > limits.max_duration_s,
        "too_fast": ragged.has_any_in_row(trips.offsets, ~is_speed_valid),
        "has_gap": ragged.has_any_in_row(trips.offsets, trips.step_s > limits.max_gap_s),
    }
