"""The nightly schedule."""

import dagster as dg

from ghostfleet.constants import RELEASE_JOB
from ghostfleet_assets.core.tags import IF_NEW_TAG
from ghostfleet_resources.settings.nightly import NightlySettings


def build_nightly_schedule(nightly: NightlySettings, timezone: str) -> dg.ScheduleDefinition:
    """Build the schedule, which starts at `nightly.time` in `timezone`.

    Every tick launches a run, because only reading the input shows whether there is new data.
    """
    hour, minute = map(int, nightly.time.split(":"))
    return dg.ScheduleDefinition(
        name="nightly",
        description="Spends budget on new data and publishes. With too little, the run says so.",
        job_name=RELEASE_JOB,
        cron_schedule=f"{minute} {hour} * * *",
        execution_timezone=timezone,
        tags={IF_NEW_TAG: "true"},
        default_status=dg.DefaultScheduleStatus("RUNNING" if nightly.enabled else "STOPPED"),
    )
