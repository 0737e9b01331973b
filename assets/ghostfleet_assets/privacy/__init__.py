"""The privacy argument: what may be read, how much noise it gets, and what that costs.

Real trips reach a model through two mechanisms only: the noisy histograms of `prior/measurement/`
and the DP-SGD of `diffusion/training/`. Both take their trips, clipping and noise from here.

- `units`, `accounting`: the neighboring relation, and composition.
- `fingerprints`, `ride_matching`, `charged_rides`, `new_rides`: which rides are charged already.
- `model_spends`, `spend_schedule`, `spend_planning`: what the next spend is, and its reservation.
- `version_1_spends`: the migration of spends that charged intervals of time.
- `training_set`: the only loader of real trips for a mechanism.
- `counts`, `feed_estimation`, `clipping`, `sgd`, `noise`: the mechanisms.
- `ledger_rollback`: detects a ledger that was restored from an old backup.
"""
