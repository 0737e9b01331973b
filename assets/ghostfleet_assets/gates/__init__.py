"""The checks that a release candidate must pass, and the policy that follows from their verdicts.

`membership/`, `utility/`, `jitter/` and `planning/` compute the statistics. The modules beside them
select and verify the inputs, log the verdicts and retire vetoed models. The gates read real data
without noise, so their metrics stay in `private/`. Rendering belongs in `reports`.
"""
