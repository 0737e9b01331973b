"""Noisy histograms: the prior's only information about real trips.

They are DP outputs, so anything computed from them and public data has the same guarantee.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Annotated, Self

import numpy as np

from ghostfleet_assets.core.arrays import Floats, Ints, StoredKey
from ghostfleet_assets.core.ragged import sum_groups
from ghostfleet_assets.prior.model import shrinkage
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import BinningScheme
from ghostfleet_assets.prior.model.sparse_counts import SparseCounts
from ghostfleet_assets.prior.model.tables import ZONE_BY_TIME_TABLES


@dataclass(frozen=True)
class NoisyHistograms:
    """Noisy histograms by table name.

    Attributes:
        values: The noisy counts, with one dimension for each axis of the table.
        variances: The variance of each count's noise. A cell that no spend measured, as after a
            map update, has an infinite variance and a count of 0.
    """

    values: Annotated[dict[str, Floats], StoredKey("values")]
    variances: Annotated[dict[str, Floats], StoredKey("variances")]

    @property
    def trip_count(self) -> float:
        """The noisy number of internal trips, at least 1."""
        return max(float(self.values[names.TRIP_TOTAL][0]), 1.0)

    @property
    def total_trip_count(self) -> float:
        """The noisy number of trips of all strata, at least 1."""
        tables = (names.get_stratum_table(stratum, names.TRIP_TOTAL) for stratum in names.STRATA)
        return max(sum(float(self.values[t][0]) for t in self.list_measured(tables)), 1.0)

    def list_measured(self, tables: Iterable[str]) -> list[str]:
        """Return those of `tables` that some spend measured."""
        return [table for table in tables if table in self.values]

    def select_stratum(self, stratum: str) -> Self:
        """Return the tables of the trips in `stratum`, under the names of the internal tables."""
        if stratum == names.INTERNAL:
            return self
        prefix = names.get_stratum_table(stratum, "")
        values, variances = (
            {name.removeprefix(prefix): t for name, t in tables.items() if name.startswith(prefix)}
            for tables in (self.values, self.variances)
        )
        return replace(self, values=values, variances=variances)

    def flatten_table(self, table: str) -> tuple[Floats, Floats]:
        """Return the counts and the variances of `table`, each of shape `(cell_count,)`."""
        return self.values[table].ravel(), self.variances[table].ravel()

    def estimate_ratio(self, table: str, expected: Floats, *, sample_size: float) -> Floats:
        """Estimate each cell's ratio of true count to `expected` count.

        `expected` has shape `(cell_count,)`, and is scaled up from `sample_size` simulated trips.
        """
        noisy, overdispersion = self.values[table], 1 + self.trip_count / sample_size
        low_rank_ratio: Floats = np.ones(len(expected))
        if table in ZONE_BY_TIME_TABLES:
            matrix = expected.reshape(noisy.shape)
            variance = self.variances[table] + overdispersion * matrix
            low_rank_ratio = shrinkage.estimate_low_rank_ratio(noisy, variance, matrix).ravel()
        return low_rank_ratio * shrinkage.estimate_posterior_ratio(
            *self.flatten_table(table),
            expected * low_rank_ratio,
            groupings=get_axis_groups(noisy.shape),
            overdispersion=overdispersion,
        )

    def estimate_probabilities(self, table: str, prior_weights: Floats | None = None) -> Floats:
        """Return `table` as a distribution, shrunk towards `prior_weights` (default uniform)."""
        shape = self.values[table].shape
        prior_weights = np.ones(shape) if prior_weights is None else prior_weights
        probabilities = shrinkage.estimate_probabilities(
            *self.flatten_table(table), prior_weights.ravel(), groupings=get_axis_groups(shape)
        )
        return probabilities.reshape(shape)


def get_axis_groups(shape: tuple[int, ...]) -> list[Ints]:
    """Return each flattened cell's index along each axis; nothing for a table of one axis."""
    return [indices.ravel() for indices in np.indices(shape)] if len(shape) > 1 else []


@dataclass(frozen=True)
class NoisyCounts(NoisyHistograms):
    """All the histograms of one spend, or the sums of those of several.

    Attributes:
        days: The local days that are the bins of the `DAY` table. They need not be consecutive.
        binning: The data-dependent bins.
        interval_s: The feed interval with which the trips were binned. Absent in version 1.
        trips_per_unit: The contribution bound of one privacy unit. Absent in version 1.
        sparse: The sparse tables, by `Resolution.name`. They count the trips of all strata.
    """

    days: Annotated[Ints, StoredKey("days")]
    binning: Annotated[BinningScheme, StoredKey("layout")]
    interval_s: Annotated[float | None, StoredKey("interval_s")] = None
    trips_per_unit: Annotated[int | None, StoredKey("trips_per_unit")] = None
    sparse: Annotated[dict[str, SparseCounts], StoredKey("sparse")] = field(default_factory=dict)

    @staticmethod
    def merge_counts(spend_counts: Sequence[NoisyCounts]) -> NoisyCounts:
        """Sum the counts and variances of spends that share a network and a binning scheme.

        The spends' `days` may overlap, be unordered, have gaps or be empty. The result has their
        sorted union, the first spend's `interval_s` and the largest `trips_per_unit` that is set.
        A dense table that a spend lacks adds an infinite variance.
        """
        all_days = np.concatenate([counts.days for counts in spend_counts]).astype(np.int64)
        days, day_indices = np.unique(all_days, return_inverse=True)

        def sum_tables(spend_tables: list[dict[str, Floats]], missing: float) -> dict[str, Floats]:
            sums = {}
            for table in dict.fromkeys(chain(*spend_tables)):
                if table == names.DAY:
                    arrays = [tables[table] for tables in spend_tables]
                    sums[table] = sum_groups(day_indices, np.concatenate(arrays))
                else:
                    sums[table] = np.asarray(sum(t.get(table, missing) for t in spend_tables))
            return sums

        sparse_names = dict.fromkeys(name for counts in spend_counts for name in counts.sparse)

        unit_bounds = filter(None, (counts.trips_per_unit for counts in spend_counts))
        return NoisyCounts(
            values=sum_tables([counts.values for counts in spend_counts], 0),
            variances=sum_tables([counts.variances for counts in spend_counts], np.inf),
            days=days,
            binning=spend_counts[0].binning,
            interval_s=spend_counts[0].interval_s,
            trips_per_unit=max(unit_bounds, default=None),
            sparse={
                name: SparseCounts.merge_tables(
                    [c.sparse[name] for c in spend_counts if name in c.sparse]
                )
                for name in sparse_names
            },
        )
