"""Dagster tags of runs and steps. No tag can change what is charged, or skip a gate."""

IF_NEW_TAG = "ghostfleet/if_new"
"""Run tag: stop at `route_prior` unless there is a new model to publish."""

RELEASE_SETTINGS_TAG = "ghostfleet/release_settings"
"""Run tag: a JSON object of `[release]` settings, by dotted name, for this run only."""

HELD_BACK_TAG = "ghostfleet/held_back"
"""Run tag that `route_prior` adds when the preflight held input back. It triggers an alert."""

CHARGED_TAG = "charged"
"""Run tag, for the UI's list of runs: the rides that the run charged."""

WAITING_TAG = "waiting"
"""Run tag: the rides and the incomplete days that it left for a later run."""

PUBLISHED_TAG = "published"
"""Run tag: the id of its release, or why it had nothing to publish."""

NOTHING = "nothing"
"""The value of one of those three tags where there is nothing to name."""

QUEUE_TAG = "dagster-celery/queue"
"""Step tag: the Celery queue that receives the step on a cluster. The default is "cpu"."""
