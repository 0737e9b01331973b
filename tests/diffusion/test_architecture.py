"""The settings that are built into weights, and the move of weights to another network."""

import numpy as np
import pytest
import torch

from ghostfleet_assets.diffusion.model.checkpoint import Checkpoint, TrainingConfig
from ghostfleet_assets.diffusion.training.architecture import (
    build_denoiser,
    list_architecture_changes,
    remap_road_embedding,
)
from ghostfleet_resources.settings.generator import ModelSettings


@pytest.fixture
def checkpoint():
    denoiser = build_denoiser(ModelSettings(), 5, "cpu")
    loss_weights = {"denoising": 1, "speed": 1, "direction": 1}
    config = TrainingConfig(
        architecture=denoiser.architecture, loss_weights=loss_weights, clip_norm=1
    )
    return Checkpoint(denoiser, config)


@pytest.mark.parametrize("size", [None, "small"])
def test_architecture_is_unchanged_when_only_other_settings_differ(checkpoint, size):
    settings = ModelSettings(size=size, without_losses=("transition", "road"), warmup_steps=1)
    assert list_architecture_changes(checkpoint.training_config, settings) == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("size", "large"),
        ("road_condition", False),
        ("attribute_condition", False),
        ("without_losses", ()),
    ],
)
def test_architecture_change_names_setting(checkpoint, name, value):
    settings = ModelSettings(**{"without_losses": ("road", "transition"), name: value})
    (change,) = list_architecture_changes(checkpoint.training_config, settings)
    assert f"model.{name}" in change


def test_remapping_moves_only_rows_of_matched_edges(checkpoint, tmp_path):
    remap_road_embedding(checkpoint, np.array([4, -1, 0])).save(file := tmp_path / "weights")
    old, new = checkpoint.denoiser, Checkpoint.load(file, "cpu").denoiser

    old_rows, new_rows = old.road_encoder.identity.weight, new.road_encoder.identity.weight
    assert (len(old_rows), len(new_rows)) == (5, 3)
    assert torch.equal(new_rows[[0, 2]], old_rows[[4, 0]])
    assert not (old_rows == new_rows[1]).any()
    for old_tensor, new_tensor in zip(old.parameters(), new.parameters(), strict=True):
        assert old_tensor is old_rows or torch.equal(old_tensor, new_tensor)
