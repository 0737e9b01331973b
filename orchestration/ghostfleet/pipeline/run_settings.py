"""The `[release]` settings that apply to one run. Its tags carry them to every worker."""

import json
from collections.abc import Mapping
from typing import Any

from ghostfleet_assets.core.tags import IF_NEW_TAG, RELEASE_SETTINGS_TAG
from ghostfleet_resources.errors import SettingsError
from ghostfleet_resources.settings.root import Settings, override_release_settings


def build_override_tags(settings: Settings, overrides: Mapping[str, Any]) -> dict[str, str]:
    """Return the run tags that carry `overrides`. Raise `SettingsError` if one is invalid."""
    validated = override_release_settings(settings, overrides).overrides
    return {RELEASE_SETTINGS_TAG: json.dumps(validated)} if validated else {}


def apply_run_tags(settings: Settings, tags: Mapping[str, str]) -> Settings:
    """Return the settings of the run that has `tags`.

    The UI can give a run any tag, so the overrides are validated again.
    """
    message = f"The run tag {RELEASE_SETTINGS_TAG} must be a JSON object of release settings."
    try:
        overrides = json.loads(tags.get(RELEASE_SETTINGS_TAG, "{}"))
    except json.JSONDecodeError as error:
        raise SettingsError(message) from error
    if not isinstance(overrides, dict):
        raise SettingsError(message)
    release = override_release_settings(settings, overrides).release
    day_count = settings.nightly.release_days
    if IF_NEW_TAG in tags and day_count and not (release.first_day or release.max_days):
        overrides = {"release.max_days": day_count} | overrides
    return override_release_settings(settings, overrides)
