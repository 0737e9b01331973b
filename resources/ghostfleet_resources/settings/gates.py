"""Settings and minimum sample sizes for the utility checks and the membership veto."""

from ghostfleet_resources.settings.section import Section

# The veto compares training vehicles with held-out vehicles. With n vehicles its z-score is at most
# sqrt(n - 1), so below these sizes even a generator that copied every route could pass.
MIN_TRAINING_VEHICLES = 20
MIN_HELD_OUT_VEHICLES = 3
MIN_HELD_OUT_TRIPS = 200


class GateSettings(Section):
    """The checks on a release candidate. The membership veto and the jitter tests always block."""

    utility_blocks: bool = False
    """Whether a failed utility check blocks publication. If false, it is a warning."""
