"""The `accuracy` section of the manifest. Field names are stored keys."""

from typing import Self

from pydantic import BaseModel, Field, NonNegativeFloat, PositiveFloat, model_validator

CONFIDENCE = 0.9


class ErrorModel(BaseModel):
    """The error of the generator, as a function of a count. It excludes sampling error.

    Each list gives a relative standard deviation at each of `counts`.

    Attributes:
        counts: Increasing numbers of real trips, summed over all the dates that the model learned.
        od_error: The error of the trips between two zones.
        volume_error: The error of the rides on a road.
        empty_volume_error: The error of the empty legs on a road.
        speed_error: The error of the mean speed on a road with that many trips.
        background_volume: The volume to expect on a road that no synthetic trip drives.
        travel_time_variation: The coefficient of variation of a typical road's travel time.
        covered_fraction: The fraction of the model's rides that are on the release's dates.
    """

    counts: list[PositiveFloat] = Field(min_length=1)
    od_error: list[PositiveFloat]
    volume_error: list[PositiveFloat]
    empty_volume_error: list[PositiveFloat]
    speed_error: list[PositiveFloat]
    background_volume: NonNegativeFloat
    travel_time_variation: NonNegativeFloat
    covered_fraction: float = Field(gt=0, le=1)

    @model_validator(mode="after")
    def _require_equal_lengths(self) -> Self:
        curves = (self.od_error, self.volume_error, self.empty_volume_error, self.speed_error)
        if any(len(curve) != len(self.counts) for curve in curves):
            raise ValueError(f"each error needs {len(self.counts)} values, as counts has")
        return self


class ExampleIntervals(BaseModel):
    """The intervals of the real value where the expanded count over all dates is `count`.

    Attributes:
        speed_ratio: The real mean speed divided by the release's, on a road with `count` rides.
    """

    count: int
    od_trips: tuple[int, int]
    road_volume: tuple[int, int]
    speed_ratio: tuple[float, float]


class TaskSupport(BaseModel):
    """Whether the release is accurate enough for a task.

    Attributes:
        relative_error: Half the width of the interval divided by the estimate. It is the median
            over cells, each weighted by its trips.
        supported: Whether that is at most `Accuracy.max_relative_error`.
    """

    task: str
    relative_error: float
    supported: bool


class Accuracy(BaseModel):
    """How far the release's counts and speeds may be from those of the real data."""

    confidence: float = CONFIDENCE
    max_relative_error: float
    tasks: list[TaskSupport]
    examples: list[ExampleIntervals]
    error_model: ErrorModel
