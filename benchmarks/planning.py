"""A planner's measures for a workspace's release, beside a baseline and their real floors.

    python -m benchmarks.planning WORKSPACE

WORKSPACE must have been run up to `release_candidate`, whose files are those of its release. The
baseline is `benchmarks.shortest_paths`. It protects single rides, whatever the workspace's unit.
The measures are described in `docs/gates.md`, and `sequence_auc` in `benchmarks.classifier`.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.classifier import compute_classifier_auc, compute_sequence_features
from benchmarks.shortest_paths import sample_shortest_paths
from ghostfleet_assets.core.artifact_details import SampleDetails
from ghostfleet_assets.core.calendar import get_local_day
from ghostfleet_assets.core.fleet import FeedMetadata
from ghostfleet_assets.export.candidate import CandidateSource
from ghostfleet_assets.gates.exported_files import read_candidate
from ghostfleet_assets.gates.inputs import GateInputs
from ghostfleet_assets.gates.measuring import subsample_indices
from ghostfleet_assets.gates.planning.measures import PlanningInput, measure_planning
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.workspace import Workspace

MAX_CLASSIFIER_RIDE_COUNT = 50_000
POSITION_NOISE_M, TIME_NOISE_S = 10, 1
"""Added to both sides, so that the classifier cannot use a receiver's rounding or its clock."""


def compute_sequence_auc(held_out, other, timezone):
    """Return the AUC of separating equally many of the `held_out` and the `other` trips."""
    rng, features = np.random.default_rng(0), []
    ride_count = min(len(held_out), len(other), MAX_CLASSIFIER_RIDE_COUNT)
    for trips in (held_out, other):
        sample = trips.take(subsample_indices(len(trips), ride_count))
        noisy = replace(
            sample,
            time_s=rng.normal(sample.time_s, TIME_NOISE_S),
            xy=rng.normal(sample.xy, POSITION_NOISE_M),
        )
        features.append(compute_sequence_features(noisy, timezone))
    return compute_classifier_auc(*features)


def format_row(name, *values, note=""):
    cells = ("n/a" if value is None else f"{value:.3f}" for value in values)
    return f"{name:24}{''.join(f'{cell:>10}' for cell in cells)}  {note}"


def main(workspace):
    settings = workspace.load_settings()
    inputs = GateInputs.load_verified(workspace, settings, Ledger(workspace))
    details, source = (
        SampleDetails.from_artifact(inputs.sample),
        CandidateSource.load(inputs.sample, inputs.network),
    )
    release, feed = read_candidate(inputs.candidate.directory, source), FeedMetadata(**details.feed)
    reference = inputs.real_data.load_reference(inputs.network, settings)
    real, is_held_out = reference.matched.routed, reference.matched.held_out
    rng = np.random.default_rng(0)
    baseline = sample_shortest_paths(real.take(~is_held_out), source.network, feed, settings, rng)

    print(f"{'':24}{'release':>10}{'baseline':>10}{'floor':>10}")
    for measure, baseline_measure in zip(
        measure_planning(reference, PlanningInput.from_fleet(release, details.expansion_factor)),
        measure_planning(reference, PlanningInput(baseline, baseline.trips.vehicle)),
        strict=True,
    ):
        note = f"{'needs ' * (measure.floor is None)}{measure.resolution}"
        values = measure.synthetic, baseline_measure.synthetic, measure.floor
        print(format_row(measure.name, *values, note=note), flush=True)
    days = get_local_day(real.trips.start_s, feed.timezone)
    is_in_days = (days >= feed.first_day) & (days <= feed.last_day)
    held_out, training = (
        real.trips.take(is_in_days & rows) for rows in (is_held_out, ~is_held_out)
    )
    sides = release.rides.trips, baseline.trips, training
    print(
        format_row(
            "sequence_auc", *(compute_sequence_auc(held_out, side, feed.timezone) for side in sides)
        )
    )


if __name__ == "__main__":
    main(Workspace(Path(sys.argv[1])))
