"""A release's statement of how much of the real fleet it represents, and of what it lacks.

It follows from noisy counts, the settings and the synthetic data, so it may be published.
"""

from pydantic import BaseModel

from ghostfleet_assets.core.artifact_details import CandidateDetails, PriorDetails, SampleDetails

_OLD_SAMPLE_OMISSION = (
    "These rides were drawn by ghostfleet 0.1.0. It left out rides that leave the map and rides "
    "that matched no route, and counted only training vehicles: the expansion factor scales their "
    "number up by the holdout share. Every shift ends at midnight."
)


class CoverageStatement(BaseModel):
    """The manifest's `coverage`. Field names are stored keys.

    The ride counts are noisy, and are totals of the whole fleet over all the model's days. Each
    is None if the model did not count it.

    Attributes:
        expansion_factor: The number of the fleet's rides for which one synthetic ride stands.
        represented_share: `represented_rides` over `fleet_rides`.
        fleet_rides: All rides that meet the limits on length, duration and number of fixes.
        represented_rides: Those for which synthetic rides stand.
        external_rides: The represented rides that start or end beyond the map.
        unmatched_rides: The represented rides that matched no route.
        off_map_rides: The rides wholly beyond the map, which are not represented.
        omissions: Sentences that say what the release leaves out, and why.
    """

    expansion_factor: float
    represented_share: float | None = None
    fleet_rides: int | None = None
    represented_rides: int | None = None
    external_rides: int | None = None
    unmatched_rides: int | None = None
    off_map_rides: int | None = None
    omissions: list[str]


def build_coverage_statement(
    prior: PriorDetails, sample: SampleDetails, candidate: CandidateDetails, holdout_share: float
) -> CoverageStatement:
    """Describe the coverage of `candidate`, which was exported from `sample` of `prior`."""
    if (counts := sample.coverage) is None:
        factor = round(prior.noisy_trips / (1 - holdout_share) / sample.trips, 4)
        statement = CoverageStatement(expansion_factor=factor, omissions=[_OLD_SAMPLE_OMISSION])
        is_version_1_model = True
    else:
        values = counts | {"expansion_factor": round(sample.expansion_factor, 4)}
        statement = CoverageStatement.model_validate(values)
        is_version_1_model = counts["extrapolated_rides"] >= counts["represented_rides"]
    if is_version_1_model:
        statement.external_rides = statement.unmatched_rides = statement.off_map_rides = None
    if not candidate.empty_legs:
        cause = (
            "ghostfleet 0.1.0 built the model, and did not learn it"
            if is_version_1_model
            else "the feed has no vacant fixes, or too few to learn from"
        )
        statement.omissions.append(f"There is no empty driving between rides: {cause}.")
    if sample.omits_days:
        statement.omissions.append(
            "The model has days outside this release's dates. The numbers of real rides here are "
            "totals over all its days."
        )
    return statement
