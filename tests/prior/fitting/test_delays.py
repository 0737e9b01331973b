from dataclasses import replace

import numpy as np
import pytest

from ghostfleet_assets.prior.fitting.delays import update_delay_factors
from ghostfleet_assets.prior.model import raking
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.route_prior import RoutedRequests
from tests.factories.priors import (
    FEATURES,
    NETWORK,
    make_known_prior,
    measure_counts,
    simulate_trips,
)


@pytest.mark.parametrize("true_factor", [1.0, 1.3])
def test_delay_factors_recover_weekend_slowdown(rng, true_factor):
    prior = make_known_prior()
    model = replace(prior.travel_time, delay_factors={}, factors={})
    true_model = replace(model, delay_factors={names.TIME_SLOT: np.repeat([1, true_factor], 24)})
    real = simulate_trips(replace(prior, travel_time=true_model), 8000, rng)
    counts = measure_counts(real, rng, binning=prior.counts.binning)
    requests = RoutedRequests.sample(FEATURES, prior.demand, prior.route_choice, 8000, rng)
    axes = requests.axes
    for _ in range(14):
        candidates = model.propose_candidates(NETWORK, requests.route_spans, axes, rng)
        model = replace(model, delay_factors=update_delay_factors(counts, model, candidates, axes))
    factors = raking.apply_factors(model.delay_factors, axes, np.ones(8000))
    is_weekend = axes[names.TIME_SLOT].bin_indices >= 24
    assert factors[is_weekend].mean() == pytest.approx(true_factor, rel=0.05)
    assert factors[~is_weekend].mean() == pytest.approx(1, rel=0.05)
