"""Each vacant fix and each ride's outcome is read by one spend of a model."""

import numpy as np

from ghostfleet_assets.core.calendar import get_local_day
from ghostfleet_assets.core.fleet import Fleet, FleetMetadata
from ghostfleet_assets.core.ride_outcomes import RideOutcome
from ghostfleet_assets.demo.workspace import add_day
from ghostfleet_assets.privacy.ride_matching import get_spend_days
from ghostfleet_assets.privacy.spend_history import get_vacant_days
from ghostfleet_assets.privacy.spend_planning import plan_spend, reserve_spend
from ghostfleet_assets.privacy.training_set import load_training_set
from ghostfleet_resources.ledger.ledger import Ledger
from tests.factories.spends import make_spend, replace_config
from tests.factories.workspaces import run_pipeline


def test_vacant_days_follow_every_earlier_spend_with_same_settings():
    spends = [make_spend(format_version=2, last_complete_day=day) for day in (10, 30, 14, 12, 16)]
    spends[1] = replace_config(spends[1], epsilon=2)
    days = [get_vacant_days(spend, spends) for spend in spends]
    assert days == [range(11), range(31), range(11, 15), range(0), range(15, 17)]


def test_vacant_days_follow_interval_of_version_1_spend():
    old_spend = make_spend(day_count=3)
    next_day = get_spend_days(old_spend).stop
    spend = make_spend(format_version=2, last_complete_day=next_day + 1)
    assert get_vacant_days(spend, [old_spend, spend]) == range(next_day, next_day + 2)


def test_consecutive_spends_read_each_vacant_fix_and_ride_once(matched_workspace_copy):
    workspace = matched_workspace_copy
    ledger, settings, training_sets = Ledger(workspace), workspace.load_settings(), []
    for is_later in (False, True):
        if is_later:
            add_day(workspace)
            run_pipeline(workspace, until="matched_trips")
        plan = plan_spend(workspace, ledger, settings, ())
        reserve_spend(plan, ledger, settings)
        training_sets.append(real := load_training_set(workspace, ledger, plan.new_spend))
        training, held_out = real.training_outcomes.outcome, real.held_out_outcomes.outcome
        assert len(training) + len(held_out) == plan.new_rides.count > len(training)
        assert np.sum(training <= RideOutcome.EXTERNAL) == len(real.routed)
        assert np.sum(training == RideOutcome.EXTERNAL) == real.routed.external_ends.any(1).sum()

    projected = workspace.projected_trips.get_current()
    feed = FleetMetadata.load(projected).feed
    first, second = (get_local_day(s.vacant.time_s, feed.timezone) for s in training_sets)
    assert first.max() < second.min() == second.max() == feed.last_day
    vacant, is_held_out = Fleet.load_vacant(projected, range(feed.last_day + 1))
    assert len(first) + len(second) == vacant.sizes[~is_held_out].sum() < len(vacant.xy)
    assert (
        set(real.routed.trips.vehicle)
        <= set(real.vacant.vehicle)
        <= set(vacant.vehicle[~is_held_out])
    )
