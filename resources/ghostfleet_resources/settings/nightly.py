"""Settings for scheduled runs."""

import logging
from functools import cache

from pydantic import Field, field_validator

from ghostfleet_resources.settings.section import Section


class NightlySettings(Section):
    """Scheduled runs and alerts, which need `ghostfleet daemon` or `ghostfleet ui`."""

    enabled: bool = False
    """Whether to run once a day. A run with too few new days publishes nothing."""
    time: str = Field("03:00", pattern=r"^([01][0-9]|2[0-3]):[0-5][0-9]$")
    """The start time, as "HH:MM" in gps.timezone. Allow time for the previous day's last rides to
    reach the input files."""
    release_days: int = Field(28, ge=0, le=36_500)
    """A scheduled run, or `run --if-new`, publishes this many of the model's last days, unless
    release.first_day or release.max_days is set. With 0, it publishes all days."""
    # The URL is a secret, so it is excluded from the settings that a release's lineage records.
    webhook: str | None = Field(None, pattern=r"^[a-z][a-z0-9]*://[!-~]+$", exclude=True)
    """Where to send an alert on a failure, a veto, an exhausted budget or held-back data: a Slack,
    Teams or Discord webhook, an Apprise URL such as "mailtos://...", or any HTTP URL, which
    receives JSON. Alerts contain no real data."""

    @field_validator("webhook")
    @classmethod
    def _require_known_service(cls, url: str | None) -> str | None:
        if url and not url.startswith(("http://", "https://")) and not _is_apprise_url(url):
            raise ValueError("it is neither an HTTP URL nor a URL that Apprise can parse")
        return url


@cache
def _is_apprise_url(url: str) -> bool:
    import apprise

    logging.getLogger("apprise").disabled = True  # It masks only parts of a URL.
    return apprise.Apprise.instantiate(url) is not None
