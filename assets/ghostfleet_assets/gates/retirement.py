"""Which spends a model may no longer use, after membership vetoes and exclusions.

Retirement is bound to spends, so deleting or rebuilding `models/` does not undo it.

- A raw-trace copy discards the DP-SGD weights of the vetoed model's spends.
- Any other veto may be a false alarm, so it gets one confirmation on a fresh sample. A failed
  confirmation, or a second veto on the same spends, discards their weights and their noisy counts,
  because routes are drawn from the counts.
- An exclusion discards one spend's weights and, without `keep_counts`, its noisy counts.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from ghostfleet_assets.diffusion.training.provenance import WeightsProvenance
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import Exclusion
from ghostfleet_resources.ledger.verdict_log import (
    CONFIRMATION_ASSET,
    MEMBERSHIP_VETO,
    ArtifactFingerprint,
    VerdictHistory,
    VerdictLog,
    VerdictRecord,
)
from ghostfleet_resources.storage.artifact_store import Artifact
from ghostfleet_resources.workspace import Workspace


@dataclass(frozen=True)
class DiscardedSpends:
    """The ids of the spends whose DP outputs may not be used."""

    weight_ids: frozenset[str]
    """Their DP-SGD weights are discarded."""
    count_ids: frozenset[str]
    """Their noisy counts are discarded too. A subset of `weight_ids`."""

    @classmethod
    def from_exclusions(cls, exclusions: Sequence[Exclusion]) -> Self:
        """Collect what `exclusions` discard."""
        return cls(
            frozenset(exclusion.spend for exclusion in exclusions),
            frozenset(exclusion.spend for exclusion in exclusions if not exclusion.keep_counts),
        )

    def __or__(self, other: DiscardedSpends) -> DiscardedSpends:
        return DiscardedSpends(self.weight_ids | other.weight_ids, self.count_ids | other.count_ids)

    def list_used_by(self, provenance: WeightsProvenance) -> list[str]:
        """List the spends whose discarded outputs the weights depend on."""
        used_counts = self.count_ids.intersection(provenance.spends)
        return sorted(used_counts | self.weight_ids & set(provenance.list_trained_spend_ids()))


@dataclass(frozen=True)
class VetoedModel:
    """The logged vetoes on all checkpoints that have the same spends."""

    spend_ids: tuple[str, ...]
    vetoes: list[VerdictRecord]
    """Oldest first; never empty."""
    confirmation_passed: bool

    @property
    def discards_counts(self) -> bool:
        """Whether a confirmation failed, or the routes of a second sample were vetoed."""
        return any(
            veto.shelf == CONFIRMATION_ASSET
            or not (veto.raw_trace_copy or veto.sample.matches(self.vetoes[0].sample))
            for veto in self.vetoes
        )

    @property
    def is_retired(self) -> bool:
        """Whether the spends' weights are discarded."""
        return self.discards_counts or any(veto.raw_trace_copy for veto in self.vetoes)

    @property
    def awaits_confirmation(self) -> bool:
        """Whether its first veto has been neither confirmed nor cleared."""
        return not (self.is_retired or self.confirmation_passed)

    def has_checkpoint(self, checkpoint: Artifact) -> bool:
        """Return whether a vetoed sample was drawn from `checkpoint` or from a copy of it."""
        fingerprint = ArtifactFingerprint.from_artifact(checkpoint)
        return any(veto.checkpoint.matches(fingerprint) for veto in self.vetoes)


@dataclass(frozen=True)
class RetirementPolicy:
    """Applies the module's rules to a snapshot of the ledger. It does not access the ledger.

    Attributes:
        history: The verdict log.
        checkpoints: The stored checkpoints. They are read only if the log has a veto.
        ledger_spend_ids: The ids of all spends in the ledger.
        exclusions: The ledger's exclusions.
    """

    history: VerdictHistory
    checkpoints: Iterable[Artifact]
    ledger_spend_ids: Sequence[str]
    exclusions: Sequence[Exclusion] = ()

    @classmethod
    def from_ledger(cls, workspace: Workspace, ledger: Ledger) -> Self:
        """Read the current state of `ledger`."""
        spend_ids = [spend.id for spend in ledger.list_spends()]
        history = VerdictLog(ledger).read_history()
        return cls(history, workspace.checkpoint, spend_ids, ledger.list_exclusions())

    @cached_property
    def vetoed_models(self) -> list[VetoedModel]:
        """The log's vetoes, grouped by the spends that they apply to."""
        vetoes, cleared = dict[tuple[str, ...], list[VerdictRecord]](), set[tuple[str, ...]]()
        for record in self.history.records:
            if MEMBERSHIP_VETO in record.refused:
                vetoes.setdefault(self.get_spend_ids(record), []).append(record)
            elif record.shelf == CONFIRMATION_ASSET and MEMBERSHIP_VETO in record.passed:
                cleared.add(self.get_spend_ids(record))
        return [VetoedModel(ids, records, ids in cleared) for ids, records in vetoes.items()]

    @cached_property
    def retired_models(self) -> list[VetoedModel]:
        """The vetoed models that are retired."""
        return [model for model in self.vetoed_models if model.is_retired]

    @cached_property
    def retired(self) -> DiscardedSpends:
        """What vetoes discard."""
        models = self.retired_models
        return DiscardedSpends(
            _collect_spend_ids(models),
            _collect_spend_ids(model for model in models if model.discards_counts),
        )

    @cached_property
    def excluded(self) -> DiscardedSpends:
        """What exclusions discard."""
        return DiscardedSpends.from_exclusions(self.exclusions)

    @cached_property
    def discarded(self) -> DiscardedSpends:
        """What vetoes and exclusions discard together."""
        return self.retired | self.excluded

    def get_spend_ids(self, record: VerdictRecord) -> tuple[str, ...]:
        """Return the sorted ids of the spends that a verdict record applies to.

        A version 1 record does not list them. They are then its checkpoint's or, if that is no
        longer stored, every spend that is older than the checkpoint.
        """
        if record.spends is not None:
            return tuple(sorted(record.spends))
        for checkpoint in self._checkpoints_by_id.values():
            if record.checkpoint.matches(ArtifactFingerprint.from_artifact(checkpoint)):
                return tuple(sorted(WeightsProvenance.from_artifact(checkpoint).spends))
        return tuple(sorted(id_ for id_ in self.ledger_spend_ids if id_ < record.checkpoint.id))

    def get_provenance(self, checkpoint: Artifact) -> WeightsProvenance:
        """Return the spends behind `checkpoint`, inferring what a version 1 record omits."""
        provenance = WeightsProvenance.from_artifact(checkpoint)
        if provenance.trained_spends is not None or not self.retired_models:
            return provenance
        # After a retirement, version 1 restarted from phase I and trained on later spends only.
        start_time = self._list_stored_ancestors(checkpoint)[-1].record.created
        skipped_ids = _collect_spend_ids(
            model for model in self.retired_models if model.vetoes[-1].time < start_time
        )
        trained_ids = [id_ for id_ in provenance.spends if id_ not in skipped_ids]
        return WeightsProvenance(spends=provenance.spends, trained_spends=trained_ids)

    def is_retired(self, checkpoint: Artifact) -> bool:
        """Return whether `checkpoint` uses a retired spend or descends from retired weights."""
        if not self.retired_models:
            return False
        return bool(self.retired.list_used_by(self.get_provenance(checkpoint))) or any(
            model.has_checkpoint(ancestor)
            for ancestor in self._list_stored_ancestors(checkpoint)
            for model in self.retired_models
        )

    def is_usable(self, checkpoint: Artifact) -> bool:
        """Return whether `checkpoint` is neither retired nor affected by an exclusion."""
        excluded_ids = self.excluded.list_used_by(self.get_provenance(checkpoint))
        return not (excluded_ids or self.is_retired(checkpoint))

    def list_unconfirmed(self, spend_ids: Iterable[str]) -> list[VetoedModel]:
        """List the vetoed models that await confirmation and share a spend with `spend_ids`."""
        requested_ids = set(spend_ids)
        return [
            model
            for model in self.vetoed_models
            if model.awaits_confirmation and requested_ids.intersection(model.spend_ids)
        ]

    @cached_property
    def _checkpoints_by_id(self) -> dict[str, Artifact]:
        return {checkpoint.id: checkpoint for checkpoint in self.checkpoints}

    def _list_stored_ancestors(self, checkpoint: Artifact) -> list[Artifact]:
        """Return `checkpoint`, its parent and so on, up to the first one that is not stored."""
        ancestors = [checkpoint]
        while parent := self._checkpoints_by_id.get(
            ancestors[-1].record.inputs.get("checkpoint", "")
        ):
            ancestors.append(parent)
        return ancestors


def list_discarded_spend_ids(workspace: Workspace, ledger: Ledger) -> set[str]:
    """Return the ids of the spends whose noisy counts no prior may use.

    They are excluded without `keep_counts`, or retired by a route veto.
    """
    return set(RetirementPolicy.from_ledger(workspace, ledger).discarded.count_ids)


def _collect_spend_ids(models: Iterable[VetoedModel]) -> frozenset[str]:
    return frozenset(spend_id for model in models for spend_id in model.spend_ids)
