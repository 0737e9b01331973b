"""Settings for the exported files."""

from datetime import date
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from ghostfleet_resources.settings.section import Section

JitterDistributionName = Literal["disc", "gaussian", "laplace", "anisotropic", "density_scaled"]
ExtraFormat = Literal["csv", "gpkg"]


class JitterSettings(Section):
    """One random offset per synthetic vehicle, added to all of its fixes. It adds no privacy."""

    law: JitterDistributionName = "disc"
    """The offset distribution: "disc", "gaussian", "laplace", "anisotropic" (an ellipse) or
    "density_scaled"."""
    radius_m: float = Field(15, ge=1, le=10_000)
    """The disc's radius, the ellipse's semi-major axis, the Gaussian standard deviation or the
    Laplace scale, in meters."""
    axis_ratio: float = Field(0.5, ge=0.1, le=1)
    """For "anisotropic": the ratio of the ellipse's minor axis to its major axis."""
    bearing_deg: float = Field(0, ge=0, le=360)
    """For "anisotropic": the bearing of the major axis, clockwise from UTM grid north."""


class ReleaseSettings(Section):
    """A release's dates, size and formats. They cost no budget; `run --set` overrides them."""

    trips: int | None = Field(None, gt=0, le=50_000_000)
    """The number of synthetic rides. If unset, the noisy count of the whole fleet's rides."""
    first_day: date | None = None
    """The first local day to publish, such as 2024-03-01. If unset, the model's first day."""
    last_day: date | None = None
    """The last local day to publish. If unset, the model's last day."""
    max_days: int | None = Field(None, ge=1, le=36_500)
    """Publish at most this many calendar days, ending on the last. See nightly.release_days."""
    formats: tuple[ExtraFormat, ...] = ()
    """Extra formats for the fixes of rides and of empty legs: any of "csv" and "gpkg". Trips,
    routes and roads are always Parquet only."""

    @property
    def limits_days(self) -> bool:
        """Whether it may select fewer days than the model has."""
        return bool(self.first_day or self.last_day or self.max_days)

    @property
    def sampling_values(self) -> dict[str, Any]:
        """The JSON values of the settings that determine a sample and are set."""
        names = {"trips", "first_day", "last_day", "max_days"}
        return self.model_dump(mode="json", include=names, exclude_none=True)

    @model_validator(mode="after")
    def _validate_day_range(self) -> Self:
        if self.first_day and self.last_day and self.first_day > self.last_day:
            raise ValueError(
                f"release.first_day = {self.first_day} is after release.last_day = {self.last_day}"
            )
        return self
