"""The empirical privacy audit, with few trials."""

import numpy as np
import pytest

from ghostfleet_assets.prior.measurement.shift_queries import build_shift_queries
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.shift_statistics import VEHICLE_DAY_TABLES
from ghostfleet_assets.privacy.accounting import compute_guarantee
from tests.factories.canaries import (
    ATTACKS,
    FAULTS,
    AttackScores,
    attack_histograms,
    compute_epsilon_lower_bound,
    make_canary_shift,
    make_default_spend,
    run_attack,
)
from tests.factories.spends import make_training_set

pytestmark = pytest.mark.usefixtures("seeded_noise")

SPEND = make_default_spend()
CLAIM = compute_guarantee([SPEND], SPEND.delta)


@pytest.mark.parametrize("mechanism", ATTACKS)
def test_attack_stays_below_claimed_epsilon(mechanism):
    scores = run_attack(mechanism, SPEND, 2000)
    assert compute_epsilon_lower_bound(scores, SPEND.delta) < CLAIM.epsilon


def test_attack_stays_below_claimed_mu_when_canary_is_external():
    assert 0 < attack_histograms(SPEND, 50_000, is_external=True).estimate_mu() / CLAIM.mu1 < 1.05


def test_canaries_change_every_shift_query():
    changed_names = set()
    for is_external in (False, True):
        shift = make_canary_shift(is_external=is_external)
        queries, neighbor_queries = (
            build_shift_queries(make_training_set(routed))
            for routed in (shift, shift.take(np.array([0, 2])))
        )
        changed_names |= {
            name
            for name, query in queries.items()
            if (query.contributions.sum(0) != neighbor_queries[name].contributions.sum(0)).any()
        }
    # Removing the middle trip leaves the number of vehicle-days unchanged.
    assert changed_names >= {names.WAIT, names.WAIT_BY_DEADHEAD, *VEHICLE_DAY_TABLES}


def test_attack_reaches_nearly_all_of_the_histograms_mu():
    assert 0.9 < run_attack("histograms", SPEND, 50_000).estimate_mu() / CLAIM.mu1 < 1.05


@pytest.mark.parametrize("mechanism", ATTACKS)
@pytest.mark.parametrize("fault", FAULTS)
def test_attack_exceeds_claimed_epsilon_when_mechanism_is_faulty(mechanism, fault):
    scores = run_attack(mechanism, SPEND, 500, fault)
    assert compute_epsilon_lower_bound(scores, SPEND.delta) > CLAIM.epsilon


@pytest.mark.parametrize("epsilon", [0, 1])
def test_lower_bound_is_tight_for_laplace_mechanism(epsilon):
    scores = AttackScores(*np.random.default_rng(0).laplace([[epsilon], [0]], size=(2, 20_000)))
    assert epsilon - 0.15 < compute_epsilon_lower_bound(scores, delta=0) <= epsilon
