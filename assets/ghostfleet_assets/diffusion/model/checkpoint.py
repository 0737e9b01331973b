"""The checkpoint file: denoiser weights and training configuration. Both are DP outputs."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Literal, Self

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from ghostfleet_assets.diffusion.model.denoiser import Architecture, Denoiser
from ghostfleet_resources.errors import StorageError
from ghostfleet_resources.settings.generator import Loss
from ghostfleet_resources.storage.atomic import write_atomically
from ghostfleet_resources.storage.format_version import require_supported_version

CHECKPOINT_FILE = "denoiser.safetensors"
_FORMAT_VERSION: Final = 2
_CONFIG_METADATA_KEY = "recipe"


class TrainingConfig(BaseModel):
    """Hyperparameters that pretraining fixes on simulated trips. The field names are stored."""

    format_version: Literal[1, 2] = _FORMAT_VERSION
    architecture: Architecture
    loss_weights: dict[Loss, float]
    clip_norm: float


@dataclass(frozen=True)
class Checkpoint:
    """A denoiser, with the configuration needed to continue training it."""

    denoiser: Denoiser
    training_config: TrainingConfig

    def save(self, path: Path) -> None:
        """Write the checkpoint atomically, in the safetensors format."""
        # A version 1 checkpoint keeps its version, so it must gain no field of a later one.
        is_version_1 = self.training_config.format_version == 1
        metadata = {
            _CONFIG_METADATA_KEY: self.training_config.model_dump_json(exclude_unset=is_version_1)
        }
        write_atomically(path, save(self.denoiser.state_dict(), metadata))

    @classmethod
    def load(cls, path: Path, device: str) -> Self:
        """Read a checkpoint and move its denoiser to `device`.

        Raises:
            FormatVersionError: A newer ghostfleet wrote the file.
            StorageError: The file is missing or corrupt.
        """
        try:
            with safe_open(path, framework="pt") as file:
                stored_config = json.loads(file.metadata()[_CONFIG_METADATA_KEY])
            require_supported_version(path, stored_config["format_version"], _FORMAT_VERSION)
            config = TrainingConfig.model_validate(stored_config)
            denoiser = Denoiser(config.architecture)
            denoiser.load_state_dict(load_file(path))
        except (OSError, SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
            raise StorageError(
                f"The checkpoint {path} is missing or damaged. Restore it from a backup."
            ) from error
        return cls(denoiser.to(device), config)
