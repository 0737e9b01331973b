"""Settings for map matching."""

from pydantic import Field

from ghostfleet_resources.settings.section import Section


class MatchingSettings(Section):
    """Map matching with a hidden Markov model. No parameter is estimated from the fleet's data."""

    noise_m: float = Field(10, ge=1, le=100)
    """The typical GPS error of a fix. Larger values weight fixes less and direct routes more."""
    radius_m: float = Field(80, ge=10, le=500)
    """The search radius for candidate roads. A fix with no road within it is skipped."""
    reach_m: float = Field(4000, ge=100, le=50_000)
    """The maximum route length between two fixes, in meters of urban street. A meter of a faster
    road counts for less."""
