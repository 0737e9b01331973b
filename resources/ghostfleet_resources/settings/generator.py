"""Settings for the privacy guarantee, the model and the compute device."""

from typing import Literal, Self

from pydantic import Field, model_validator

from ghostfleet_resources.settings.section import Section

PrivacyUnit = Literal["trip", "vehicle_day", "vehicle"]
ModelSize = Literal["small", "large"]
Loss = Literal["denoising", "speed", "direction", "road", "transition"]


class PrivacySettings(Section):
    """The differential privacy guarantee. A spend cannot be undone."""

    epsilon: float = Field(1.0, ge=0.05, le=16)
    """The epsilon that one spend charges to each privacy unit that it reads."""
    delta: float = Field(1e-5, ge=1e-10, le=1e-3)
    """The delta of the (epsilon, delta) guarantee. Keep it near or below 1 / (number of units)."""
    unit: PrivacyUnit = "trip"
    """The privacy unit: one ride ("trip"), one vehicle's day ("vehicle_day") or a "vehicle". A feed
    without occupancy or trip ids defaults to "vehicle_day" and rejects "trip"."""
    lifetime_epsilon: float | None = Field(None, gt=0)
    """The maximum epsilon of any unit, composed over all spends. If unset, privacy.epsilon."""
    days_per_spend: int = Field(1, ge=1, le=366)
    """New rides wait until they span this many days. Each spend adds noise, so fewer spends give a
    better model."""
    trips_per_day: int = Field(40, ge=1, le=1000)
    """For "vehicle_day" and "vehicle": the contribution bound, in trips per vehicle and day. A unit
    with more trips is scaled down to it."""
    prior_share: float = Field(0.85, ge=0.05, le=0.95)
    """The fraction of the budget (of mu squared) for the route prior's noisy counts. DP-SGD uses
    the rest."""

    @property
    def epsilon_cap(self) -> float:
        """The effective lifetime epsilon: `lifetime_epsilon`, or `epsilon` if that is unset."""
        return self.lifetime_epsilon or self.epsilon

    @model_validator(mode="after")
    def _validate_lifetime_epsilon(self) -> Self:
        if self.epsilon > self.epsilon_cap:
            raise ValueError(
                f"privacy.epsilon = {self.epsilon:g} exceeds privacy.lifetime_epsilon = "
                f"{self.epsilon_cap:g}, so no spend could start"
            )
        return self


class ModelSettings(Section):
    """The diffusion model. The defaults suit any fleet; the last three are for ablations."""

    size: ModelSize | None = None
    """The denoiser's size, "small" or "large". If unset, small on a CPU and large on a GPU."""
    warmup_steps: int = Field(500, ge=0)
    """Steps of phase I: pretraining on simulated trips. They use no privacy budget."""
    private_steps: int = Field(300, ge=1, le=5000)
    """Steps of phase II: DP-SGD on real trips."""
    sample_rate: float = Field(0.008, gt=0, le=0.5)
    """The Poisson sampling rate: the probability that a unit is in a DP-SGD batch. It is lowered
    for very large fleets."""
    split_step: int = Field(400, ge=1, le=500)
    """The split timestep S: phase II trains on the diffusion timesteps below it, out of 500."""
    sampling_steps: int = Field(5, ge=1, le=500)
    """DDIM steps for each synthetic trip."""
    road_condition: bool = True
    """Whether the denoiser is conditioned on the route."""
    attribute_condition: bool = True
    """Whether the denoiser is conditioned on the trip's seven attributes."""
    without_losses: tuple[Loss, ...] = ()
    """Losses to disable: any of "denoising", "speed", "direction", "road" and "transition"."""


class ComputeSettings(Section):
    """The device for training and sampling."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    """One of "auto" (CUDA if available), "cpu" and "cuda" (an error if CUDA is unavailable)."""
