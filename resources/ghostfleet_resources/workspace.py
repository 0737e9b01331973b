"""The directory layout of one fleet's workspace, and its file permissions."""

import stat
from pathlib import Path

from ghostfleet_resources.errors import StorageError
from ghostfleet_resources.settings.root import Settings, load_settings
from ghostfleet_resources.storage.artifact_store import ArtifactStore

_GROUP_AND_OTHER_BITS = stat.S_IRWXG | stat.S_IRWXO


class Workspace:
    """The paths and artifact stores under one root directory. Construction writes nothing.

    The attribute that holds an artifact store has the name of the store's asset.
    """

    def __init__(self, root: Path) -> None:
        self.root = root = root.expanduser().resolve()
        self.settings_file = root / "ghostfleet.toml"
        self.ledger_file = root / "ledger.sqlite"
        self.cluster_file = root / "cluster.json"
        self.dagster_home = root / "dagster"
        self.private = root / "private"
        self.pruned = self.private / "pruned"

        def create_store(asset: str, directory: Path) -> ArtifactStore:
            return ArtifactStore(asset, directory, archive_directory=self.pruned / asset)

        # Public inputs.
        self.maps = root / "maps"
        self.road_network = create_store("road_network", root / "roads")

        # Computed from real data without noise.
        self.spill = self.private / "spill"
        self.raw_gps = create_store("raw_gps", self.private / "fixes")
        self.projected_trips = create_store("projected_trips", self.private / "trips")
        self.matched_trips = create_store("matched_trips", self.private / "matched")
        self.validation_report = create_store("validation_report", self.private / "validation")
        self.jitter_report = create_store("jitter_report", self.private / "jitter")
        self.veto_confirmation = create_store("veto_confirmation", self.private / "confirmations")
        self.lineage = self.private / "lineage"
        self.spend_vehicles = self.lineage / "spends"
        self.refusals = self.lineage / "refusals"

        # Differentially private, but not published.
        self.models = root / "models"
        self.route_prior = create_store("route_prior", self.models / "priors")
        self.checkpoint = create_store("checkpoint", self.models / "checkpoints")
        self.training = self.models / "training"
        self.synthetic_sample = create_store("synthetic_sample", self.models / "samples")
        self.release_candidate = create_store("release_candidate", root / "candidates")
        self.withdrawn = root / "withdrawn"
        self.expired = self.private / "expired"

        # Secret.
        self.signing_key_file = self.private / "signing_key.pem"

        # Published.
        self.releases = root / "releases"

    def load_settings(self) -> Settings:
        """Read and validate `ghostfleet.toml`."""
        return load_settings(self.settings_file)

    def resolve_path(self, path: str) -> Path:
        """Resolve a `path` from the settings against the workspace root."""
        return self.root / Path(path).expanduser()

    def restrict_permissions(self) -> None:
        """Create the private directories, and restrict all private paths to their owner.

        Only `releases/`, `maps/` and `roads/` keep the permissions that the umask gives them.

        Raises:
            StorageError: If other users can access a private path whose mode cannot be changed.
        """
        directories = (
            self.private,
            self.dagster_home,
            self.models,
            self.release_candidate.directory,
            self.withdrawn,
        )
        for directory in directories:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The settings file can hold a webhook URL and database credentials.
        private_paths = [*directories, self.settings_file, self.ledger_file, self.cluster_file]
        private_paths.append(self.signing_key_file)  # A restored copy may have lost its mode.
        # Outside a demo, a directory named `input` is the user's to manage.
        if (demo_config_file := self.root / "input" / "demo.json").exists():
            private_paths.append(demo_config_file.parent)
        for path in private_paths:
            _restrict_to_owner(path)


def _restrict_to_owner(path: Path) -> None:
    try:
        mode = stat.S_IMODE(path.stat().st_mode)
        if mode & _GROUP_AND_OTHER_BITS:
            path.chmod(mode & ~_GROUP_AND_OTHER_BITS)
    except FileNotFoundError:
        return
    except OSError as error:
        raise StorageError(
            f"{path} must be accessible only to its owner, but its mode cannot be changed: "
            f"{error.strerror}. Run `chmod go= {path}` as its owner."
        ) from error
