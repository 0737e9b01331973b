"""Runs on several machines, with dagster-celery, Redis and Postgres.

`executor` is the launching side and `worker` the executing side. dagster-celery schedules and runs
the steps. This package adds what it lacks: locks that tie a step to its run, a supervisor that
resends lost tasks, and the fan-out of matching and sampling into shards.

Only `shards` can be imported without the `cluster` extra.
"""
