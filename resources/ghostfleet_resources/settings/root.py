"""The root model of `ghostfleet.toml`, and the functions that parse and load it."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import PrivateAttr, ValidationError, ValidationInfo, field_validator

from ghostfleet_resources.errors import InputError, SettingsError
from ghostfleet_resources.settings.cluster import ClusterSettings
from ghostfleet_resources.settings.export import JitterSettings, ReleaseSettings
from ghostfleet_resources.settings.gates import GateSettings
from ghostfleet_resources.settings.generator import ComputeSettings, ModelSettings, PrivacySettings
from ghostfleet_resources.settings.inputs import (
    GpsSettings,
    HoldoutSettings,
    RoadSettings,
    TripSettings,
)
from ghostfleet_resources.settings.matching import MatchingSettings
from ghostfleet_resources.settings.nightly import NightlySettings
from ghostfleet_resources.settings.publisher import PublisherSettings
from ghostfleet_resources.settings.section import Section


class Settings(Section):
    """All settings of a workspace."""

    gps: GpsSettings
    roads: RoadSettings
    privacy: PrivacySettings = PrivacySettings()
    publisher: PublisherSettings = PublisherSettings()
    release: ReleaseSettings = ReleaseSettings()
    jitter: JitterSettings = JitterSettings()
    gates: GateSettings = GateSettings()
    holdout: HoldoutSettings = HoldoutSettings()
    trips: TripSettings = TripSettings()
    matching: MatchingSettings = MatchingSettings()
    model: ModelSettings = ModelSettings()
    compute: ComputeSettings = ComputeSettings()
    nightly: NightlySettings = NightlySettings()
    cluster: ClusterSettings = ClusterSettings()
    _overrides: dict[str, Any] = PrivateAttr(default_factory=dict)

    @property
    def overrides(self) -> dict[str, Any]:
        """The JSON values that replace those of `ghostfleet.toml` for one run, by dotted name."""
        return dict(self._overrides)

    @field_validator("nightly")
    @classmethod
    def _require_lifetime_epsilon(
        cls, nightly: NightlySettings, info: ValidationInfo
    ) -> NightlySettings:
        privacy = info.data.get("privacy", PrivacySettings())
        if nightly.enabled and privacy.unit == "vehicle" and not privacy.lifetime_epsilon:
            raise ValueError(
                'all spends compose under privacy.unit = "vehicle", so set '
                "privacy.lifetime_epsilon before nightly.enabled. `ghostfleet budget` then shows "
                "how many spends it allows"
            )
        return nightly


def parse_settings(values: Mapping[str, Any]) -> Settings:
    """Validate `values`, which are nested like the tables of `ghostfleet.toml`.

    Raises:
        SettingsError: A key is unknown or a value is invalid. The message names each such key.
    """
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        messages = (
            f"{'.'.join(map(str, detail['loc']))}: "
            + ("no such setting" if detail["type"] == "extra_forbidden" else detail["msg"])
            for detail in error.errors()
        )
        # Not chained: pydantic quotes the rejected values, which may be secrets.
        raise SettingsError(f"Invalid settings. {'; '.join(messages)}.") from None


def override_release_settings(settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    """Return `settings` with `overrides`, which have dotted names. None or "" unsets a setting.

    Raises:
        SettingsError: A name is not in the `[release]` table, or a value is invalid.
    """
    if other_names := [name for name in overrides if not name.startswith("release.")]:
        raise SettingsError(
            f"{other_names[0]!r} cannot be set for one run. Only the [release] settings can, such "
            "as release.first_day. Edit ghostfleet.toml to change another."
        )
    values = {
        name.removeprefix("release."): None if value == "" else value
        for name, value in overrides.items()
    }
    result = parse_settings(dict(settings) | {"release": dict(settings.release) | values})
    validated = result.release.model_dump(mode="json", include=set(values))
    result._overrides = {f"release.{name}": value for name, value in validated.items()}
    return result


def load_settings(file: Path) -> Settings:
    """Read and validate a `ghostfleet.toml`.

    Raises:
        InputError: The file does not exist.
        SettingsError: The file is not TOML, or a setting is invalid.
    """
    try:
        return parse_settings(tomllib.loads(file.read_text(encoding="utf-8-sig")))
    except FileNotFoundError as error:
        raise InputError(
            f"{file.parent} is not a workspace: it has no {file.name}. Run `ghostfleet init` first."
        ) from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        # Not chained: both exceptions carry the file's content, which may include a secret.
        raise SettingsError(f"{file} is not valid UTF-8 TOML: {error}.") from None
