"""A workspace's long-running services: Dagster's webserver behind a login, and its daemon."""
