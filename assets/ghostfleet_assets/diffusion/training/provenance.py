"""Which spends a set of weights depends on, and the weights of interrupted training runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from ghostfleet_assets.core.artifact_details import ArtifactDetails
from ghostfleet_resources.errors import StorageError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import Spend
from ghostfleet_resources.storage.atomic import write_atomically
from ghostfleet_resources.storage.format_version import require_supported_version

FORMAT_VERSION = 2


class WeightsProvenance(ArtifactDetails):
    """The spends behind a denoiser's weights, as a checkpoint's record states them."""

    spends: list[str]
    """The spends whose noisy counts were used, through the prior."""
    trained_spends: list[str] | None = None
    """The spends whose DP-SGD steps the weights contain. Absent in version 1."""

    def list_trained_spend_ids(self) -> list[str]:
        """Return `trained_spends`, or every spend if it was not recorded."""
        return self.spends if self.trained_spends is None else self.trained_spends


class TrainingState(WeightsProvenance):
    """The metadata of unfinished weights."""

    format_version: int = FORMAT_VERSION
    parent: str | None
    """The id of the checkpoint from which training continued; None if it began with phase I."""
    road_network: str
    """The id of the network whose edges index the road embedding."""
    warmup_steps: int | None = None
    """The number of phase I steps, if training began with phase I. Unknown in version 1."""


@dataclass(frozen=True)
class UnfinishedWeights:
    """A weights file in `models/training`, with its `TrainingState` in a JSON file beside it."""

    file: Path
    state: TrainingState

    @classmethod
    def from_file(cls, file: Path, ledger: Ledger) -> Self | None:
        """Read the state of the weights in `file`, or return None if it cannot be determined."""
        state_file = file.with_suffix(".json")
        if not state_file.exists():
            inferred_state = _infer_version_1_state(file, ledger)
            return cls(file, inferred_state) if inferred_state else None
        try:
            state = TrainingState.model_validate_json(state_file.read_bytes())
        except ValidationError as error:
            raise StorageError(f"{state_file} is damaged. Restore it, or delete it.") from error
        require_supported_version(state_file, state.format_version, FORMAT_VERSION)
        return cls(file, state)

    def write_state(self) -> None:
        """Store `state`. Call this before the weights depend on a further spend."""
        write_atomically(self.file.with_suffix(".json"), self.state.model_dump_json().encode())


def list_unfinished_weights(directory: Path, ledger: Ledger) -> list[UnfinishedWeights]:
    """List the weights that interrupted runs left in `directory`, oldest first."""
    files = sorted(directory.glob("[!.]*.safetensors"))
    return list(filter(None, (UnfinishedWeights.from_file(file, ledger) for file in files)))


def _infer_version_1_state(file: Path, ledger: Ledger) -> TrainingState | None:
    """Parse a version 1 file name: `<first pending spend id>-<parent id or "new">`."""
    spends: Sequence[Spend] = ledger.list_spends()
    first_spend = next((spend for spend in spends if file.stem.startswith(f"{spend.id}-")), None)
    if first_spend is None:
        return None
    spends = [spend for spend in spends if spend.basis == first_spend.basis]
    parent_id = file.stem.removeprefix(f"{first_spend.id}-")
    return TrainingState(
        format_version=1,
        spends=[spend.id for spend in spends],
        trained_spends=[
            spend.id
            for spend in spends
            if (parent_id != "new" or spend.id >= first_spend.id)
            and ledger.get_used_step_count(spend)
        ],
        parent=None if parent_id == "new" else parent_id,
        road_network=first_spend.basis.road_network,
    )
