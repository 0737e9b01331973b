"""Ends each run's event log with what the run charged and published."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from ghostfleet_assets.core.tags import CHARGED_TAG, NOTHING, PUBLISHED_TAG, WAITING_TAG

_SUMMARY_TAGS = (CHARGED_TAG, WAITING_TAG, PUBLISHED_TAG)


@contextmanager
def summarize_run(instance: dg.DagsterInstance, run: dg.DagsterRun) -> Iterator[None]:
    """Log the summary tags that the run's assets add within the block."""
    # A re-execution starts with the tags of the run that it repeats.
    if inherited_tags := {tag: NOTHING for tag in _SUMMARY_TAGS if tag in run.tags}:
        instance.add_run_tags(run.run_id, inherited_tags)
    yield
    tags = (instance.get_run_by_id(run.run_id) or run).tags
    if parts := [f"{tag.capitalize()}: {tags[tag]}" for tag in _SUMMARY_TAGS if tag in tags]:
        instance.report_engine_event(" ".join(f"{part.rstrip('.')}." for part in parts), run)
