"""The minimum amount of real data with which the membership veto can reach a verdict."""

from ghostfleet_resources.settings.gates import (
    MIN_HELD_OUT_TRIPS,
    MIN_HELD_OUT_VEHICLES,
    MIN_TRAINING_VEHICLES,
)


def list_unmet_requirements(
    training_vehicle_count: int, held_out_vehicle_count: int, held_out_trip_count: int
) -> list[str]:
    """List the counts of matched real data that are below the veto's minimum.

    Returns:
        One phrase per unmet requirement, such as "at least 3 held-out vehicles, and has 2". It
        completes a sentence that starts with "It needs". Empty if there is enough data.
    """
    requirements = (
        ("training vehicles", training_vehicle_count, MIN_TRAINING_VEHICLES),
        ("held-out vehicles", held_out_vehicle_count, MIN_HELD_OUT_VEHICLES),
        ("held-out trips", held_out_trip_count, MIN_HELD_OUT_TRIPS),
    )
    return [
        f"at least {min_count:,} {quantity}, and has {count:,}"
        for quantity, count, min_count in requirements
        if count < min_count
    ]
