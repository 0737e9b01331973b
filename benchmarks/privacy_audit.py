"""Empirical lower bounds on epsilon: `python -m benchmarks.privacy_audit [TRIAL_COUNT]`.

`tests.factories.canaries` describes the membership inference attack.
"""

import sys
from collections.abc import Iterator

import numpy as np

from ghostfleet_assets.privacy.accounting import compute_guarantee
from tests.factories.canaries import (
    ATTACKS,
    FAULTS,
    AttackScores,
    compute_epsilon_lower_bound,
    make_default_spend,
    run_attack,
)

_MAX_TRIAL_COUNTS = {"DP-SGD by vehicle": 5000}
"""This attack materializes each trip's gradient, so its time is quadratic in the trial count."""


def iter_report_lines(trial_count: int) -> Iterator[str]:
    """Yield the claimed guarantee, and then each mechanism's bound without and with faults."""
    spend = make_default_spend()
    claim = compute_guarantee([spend], spend.delta)
    yield f"Claimed: epsilon {claim.epsilon:g}, mu1 {claim.mu1:.3f}, mu2 {claim.mu2:.3f}"
    trial_counts = {
        name: min(trial_count, _MAX_TRIAL_COUNTS.get(name, trial_count)) for name in ATTACKS
    }
    scores_by_mechanism = {name: run_attack(name, spend, trial_counts[name]) for name in ATTACKS}
    scores_by_mechanism["both"] = AttackScores(
        *np.add(scores_by_mechanism["histograms"], scores_by_mechanism["DP-SGD"])
    )
    for mechanism, scores in scores_by_mechanism.items():
        bound, mu = compute_epsilon_lower_bound(scores, spend.delta), scores.estimate_mu()
        yield f"{mechanism:18} {'unmodified':12} epsilon >= {bound:.2f}, mu about {mu:.3f}"
    for mechanism in ATTACKS:
        for fault in FAULTS:
            # A faulty mechanism is detected in few trials.
            scores = run_attack(mechanism, spend, trial_counts[mechanism] // 10, fault)
            bound = compute_epsilon_lower_bound(scores, spend.delta)
            yield f"{mechanism:18} {fault:12} epsilon >= {bound:.2f}"


if __name__ == "__main__":
    for line in iter_report_lines(int(sys.argv[1]) if sys.argv[1:] else 30_000):
        print(line, flush=True)
