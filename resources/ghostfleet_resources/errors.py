"""Errors that the user can act on. Each message names the cause and the remedy.

Callers branch on the exception type, never on the message text.
"""


class GhostfleetError(Exception):
    """Shown as a message, without a traceback. Never contains a real coordinate or vehicle id."""

    exit_status: int


class RefusedError(GhostfleetError):
    """A gate, the privacy budget or a verification rejected the request."""

    exit_status = 1


class BudgetExceededError(RefusedError):
    """The spends would compose to more than `privacy.lifetime_epsilon`."""


class VetoError(RefusedError):
    """A membership veto has retired the model, or awaits its confirmation."""


class InputError(GhostfleetError):
    """A file, a setting or the workspace does not meet the command's requirements."""

    exit_status = 2


class SettingsError(InputError):
    """A setting is invalid, or conflicts with the data or the stored model."""


class InsufficientDataError(InputError):
    """The input has too few vehicles, trips or complete days for a release."""


class StorageError(InputError):
    """A stored file is missing or corrupt."""


class FormatVersionError(StorageError):
    """A stored file has a format version that this release cannot read."""


class LedgerError(InputError):
    """The ledger is missing, corrupt, rolled back or owned by another workspace."""


class ClusterError(InputError):
    """A cluster's broker, database or workers are unavailable."""


class CapacityError(InputError):
    """The device, memory or disk cannot support the run."""


class StepError(GhostfleetError):
    """A run failed for another reason, such as a full disk or a bug."""

    exit_status = 3
