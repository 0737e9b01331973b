"""The device that a preflight outside a run should check."""

from ghostfleet_resources.accelerator import Accelerator
from ghostfleet_resources.settings.root import Settings


def get_local_accelerator(settings: Settings) -> Accelerator | None:
    """Return this machine's accelerator, or None on a cluster, where a worker runs the model."""
    return None if settings.cluster.enabled else Accelerator(settings.compute)
