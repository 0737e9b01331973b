"""Distance to closest record (DCR), and the AUC of a membership inference attack based on it.

Both are reported beside baselines, and affect no verdict. On shared roads most real fixes lie
within a meter of another vehicle's, and copying 1% of the trips barely changes the AUC.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import mannwhitneyu

from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.core.fleet import Fleet
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.gates.measuring import subsample_indices
from ghostfleet_assets.gates.membership.descriptors import DescriptorIndex, compute_fix_descriptors

MAX_DISTANCE_M = 500.0
"""Larger distances are reported as infinite, which bounds the search time on any input."""
_MAX_FIX_COUNT = 50_000
_MAX_TRIP_COUNT = 4_000


@dataclass(frozen=True)
class TrainingDistances:
    """Distances to the closest training record, from equally many synthetic and held-out ones."""

    synthetic_m: Floats
    held_out_m: Floats


@dataclass(frozen=True)
class DistanceToClosestRecord:
    """DCR for fixes and for trips, and the attack's AUC.

    Attributes:
        fixes: Euclidean distances between fixes.
        trips: Descriptor distances between trips.
        attack_auc: The AUC of predicting that the real trips nearest to a synthetic trip are the
            training trips.
        baseline_auc: The AUC of the same score between two halves of the training vehicles.
    """

    fixes: TrainingDistances
    trips: TrainingDistances
    attack_auc: float
    baseline_auc: float


def compute_dcr(real: Fleet, synthetic: Trips) -> DistanceToClosestRecord:
    """Compute DCR and the attack's AUC on subsamples of `real` and `synthetic`."""
    training, held_out = real.trips.take(~real.held_out), real.trips.take(real.held_out)
    held_out_sample = held_out.take(
        subsample_indices(len(held_out), min(_MAX_TRIP_COUNT, len(synthetic)))
    )
    training_descriptors, synthetic_descriptors, held_out_descriptors = map(
        compute_fix_descriptors, (training, synthetic, held_out_sample)
    )
    training_index = DescriptorIndex(training_descriptors, training.vehicle)
    synthetic_index = DescriptorIndex(synthetic_descriptors, synthetic.vehicle)
    synthetic_rows = subsample_indices(len(synthetic), len(held_out_sample))
    member_rows = subsample_indices(len(training), 2 * _MAX_TRIP_COUNT)
    member_m = _query_distance_m(synthetic_index, training_descriptors[member_rows])
    non_member_m = _query_distance_m(synthetic_index, held_out_descriptors)
    is_odd_vehicle = np.unique(training.vehicle[member_rows], return_inverse=True)[1] % 2 == 1
    return DistanceToClosestRecord(
        fixes=_compute_fix_distances(training.xy, synthetic.xy, held_out.xy),
        trips=TrainingDistances(
            _query_distance_m(training_index, synthetic_descriptors[synthetic_rows]),
            _query_distance_m(training_index, held_out_descriptors),
        ),
        attack_auc=_compute_auc(member_m, non_member_m),
        baseline_auc=_compute_auc(member_m[is_odd_vehicle], member_m[~is_odd_vehicle]),
    )


def _query_distance_m(index: DescriptorIndex, descriptors: Floats) -> Floats:
    return index.find_nearest(descriptors, MAX_DISTANCE_M).distance_m


def _compute_fix_distances(
    training_xy: Floats, synthetic_xy: Floats, held_out_xy: Floats
) -> TrainingDistances:
    tree = KDTree(training_xy, leafsize=64, balanced_tree=False, compact_nodes=False)
    fix_count = min(_MAX_FIX_COUNT, len(synthetic_xy), len(held_out_xy))
    samples = (xy[subsample_indices(len(xy), fix_count)] for xy in (synthetic_xy, held_out_xy))
    return TrainingDistances(
        *(tree.query(xy, distance_upper_bound=MAX_DISTANCE_M)[0] for xy in samples)
    )


def _compute_auc(member_m: Floats, non_member_m: Floats) -> float:
    u_statistic = mannwhitneyu(non_member_m, member_m, method="asymptotic").statistic
    return float(u_statistic / (len(member_m) * len(non_member_m)))
