"""Measures of the fleet's size and work: vehicles on duty, rides and kilometers."""

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.calendar import DAY_S, HOUR_S, to_local_s
from ghostfleet_assets.core.synthetic_fleet import MAX_SHIFT_WAIT_S
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.gates.planning.comparison import Measure, Sides


def sum_duty_hours(trips: Trips, chain_ids: Ints, timezone: str) -> Floats:
    """Return the vehicle-hours on duty in each hour of the day, per ride, shape `(24,)`.

    `chain_ids` identifies each ride's vehicle across midnight. A vehicle is on duty from a shift's
    first pickup to its last drop-off, and a wait over `MAX_SHIFT_WAIT_S` ends a shift.
    """
    order = np.lexsort((trips.start_s, chain_ids))
    start_s, end_s = trips.start_s[order], trips.end_s[order]
    is_first = np.diff(chain_ids[order], prepend=-1) != 0
    is_first[1:] |= start_s[1:] - end_s[:-1] > MAX_SHIFT_WAIT_S
    shift_s = ragged.sum_groups(np.cumsum(is_first) - 1, end_s * np.roll(is_first, -1))
    shift_s -= start_s[is_first]
    local_start_s = to_local_s(start_s[is_first], timezone)

    def sum_elapsed_s(local_s: Floats) -> Floats:
        """Return the seconds spent in each hour of the day from 1970 until `local_s`."""
        days, remainder_s = np.divmod(local_s[:, None], DAY_S)
        elapsed_s: Floats = days * HOUR_S + (remainder_s - np.arange(24) * HOUR_S).clip(0, HOUR_S)
        return elapsed_s

    duty_s = sum_elapsed_s(local_start_s + shift_s) - sum_elapsed_s(local_start_s)
    hours: Floats = duty_s.sum(axis=0) / HOUR_S / len(trips)
    return hours


def measure_on_duty(duty_hours: Sides[Floats]) -> Measure:
    """Compare the results of `sum_duty_hours`."""
    return Measure(
        "on_duty_error",
        "Relative error of the vehicles on duty, for equally many rides",
        0,
        "24 hours",
        *duty_hours.compare(lambda expected, actual: abs(actual - expected).sum() / expected.sum()),
    )


def measure_total(
    name: str, description: str, synthetic_total: float, real: Floats, is_held_out: Floats
) -> Measure:
    """Return the ratio of `synthetic_total` to the whole real fleet's total.

    The floor is that of the held-out vehicles' total, scaled up by the number of vehicles.

    Args:
        name: The measure's name.
        description: Its description.
        synthetic_total: The synthetic total, expanded to the whole fleet.
        real: Each real vehicle's total, shape `(vehicle_count,)`.
        is_held_out: Per real vehicle, 1 if it is held out and otherwise 0.
    """
    if not real.any():
        return Measure(name, description, 1, "real data of this kind")
    floor = np.average(real, weights=is_held_out) / real.mean()
    resolution = f"{real.sum():,.0f} in the whole real fleet"
    return Measure(
        name, description, 1, resolution, float(synthetic_total / real.sum()), float(floor)
    )
