"""Road alignment: constraints on denoised motion that make its fixes valid."""

from dataclasses import replace

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.motion import Motion, normalize_rows
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.plans import TripPlans
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_resources.settings.inputs import TripSettings

_MAX_LATERAL_OFFSET_M = 4.0
"""About one lane. Real GPS error is larger, but planners need fixes that lie on their road."""
_MAX_SPEED_FRACTION = 0.85
"""The fraction of `trips.max_speed_mps`, the outlier threshold, to which steps are limited."""


def align_motion(
    motion: Motion,
    plans: TripPlans,
    network: RoadNetwork,
    edge_seconds: Floats,
    limits: TripSettings,
) -> RoutedTrips:
    """Convert `motion` to fixes on the planned routes.

    Step times are scaled to the planned duration and rounded to whole seconds. Lateral offsets and
    speeds are bounded.
    """
    planned_s = normalize_rows(motion.offsets, motion.step_s) * plans.duration_s.repeat(
        plans.step_counts
    )
    step_s = np.rint(planned_s).clip(1, max(1, np.floor(limits.max_gap_s)))
    offset_m = _MAX_LATERAL_OFFSET_M * np.tanh(
        motion.lateral_offset_m / (2 * _MAX_LATERAL_OFFSET_M)
    )
    aligned = replace(motion, step_s=step_s, lateral_offset_m=offset_m)
    along_m = aligned.compute_along_m(plans, network, edge_seconds)
    max_speed_mps = _MAX_SPEED_FRACTION * limits.max_speed_mps
    max_step_m = np.insert(max_speed_mps * step_s, motion.offsets[:-1], 0)
    return aligned.build_routed_trips(
        _limit_steps(plans.fix_offsets, along_m, max_step_m), plans, network
    )


def _limit_steps(offsets: Ints, along_m: Floats, max_step_m: Floats) -> Floats:
    """Redistribute each step's excess distance over its trip's steps, in proportion to slack."""
    step_m = ragged.diff_rows(offsets, along_m)
    excess_m, slack_m = (step_m - max_step_m).clip(0), (max_step_m - step_m).clip(0)
    trip_excess_m = ragged.sum_rows(offsets, excess_m).repeat(np.diff(offsets))
    added_m = normalize_rows(offsets, slack_m) * trip_excess_m
    return along_m + ragged.cumsum_rows(offsets, added_m - excess_m)
