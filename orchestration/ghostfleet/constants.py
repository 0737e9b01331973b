"""Constants that are needed without importing Dagster."""

WORKSPACE_VARIABLE = "GHOSTFLEET_WORKSPACE"
"""The environment variable that selects the workspace of `ghostfleet.definitions.defs`."""

DEMO_DIRECTORY = "ghostfleet-demo"
"""The default workspace directory, relative to the working directory."""

RELEASE_JOB = "release"
"""The name of the job that materializes every asset."""

RELEASE_ASSET = "published_release"
"""The name of the last asset."""

TOKEN_PARAMETER = "token"
"""The query parameter that logs a browser in to the UI."""

SILENT_CONSOLE_CONFIG = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
"""Run config that keeps Dagster's log, which is private, off the console."""

CODE_LOCATION = "ghostfleet"
"""Must equal `location_name` in workspace.yaml."""
