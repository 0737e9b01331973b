from types import SimpleNamespace

import numpy as np
import pytest

from ghostfleet_assets.privacy import counts, noise


@pytest.fixture
def seeded_noise(monkeypatch):
    """Replace the sources of privacy noise, which accept no seed, with a seeded generator."""
    rng = np.random.default_rng(0)
    monkeypatch.setattr(noise, "os", SimpleNamespace(urandom=rng.bytes))
    monkeypatch.setattr(counts, "add_discrete_gaussian", rng.normal)
