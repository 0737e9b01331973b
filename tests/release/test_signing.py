"""The signing key, a release's signature, and their verification by a recipient."""

import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed448 import Ed448PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from ghostfleet import api
from ghostfleet_assets.audit.release_audit import audit_release
from ghostfleet_assets.release.listing import list_published_directories
from ghostfleet_assets.release.manifest import read_manifest
from ghostfleet_resources.errors import StorageError
from ghostfleet_resources.settings.template import create_workspace
from ghostfleet_resources.storage.hashing import hash_file
from tests.factories.fake_workspace import RELEASE_ASSET, get_refusal, materialize_assets
from tests.factories.workspaces import change_settings, copy_workspace, invoke_cli

MANUAL_FILE = Path(__file__).parents[2] / "docs/release-format.md"
SETTINGS = {"gps": {"path": "gps", "timezone": "UTC"}, "roads": {"source": "map"}}


@pytest.fixture
def release_copy(released_workspace, tmp_path):
    (release_directory,) = list_published_directories(released_workspace)
    return shutil.copytree(release_directory, tmp_path / "received")


@pytest.fixture
def public_key_file(released_workspace, tmp_path):
    file = tmp_path / "publisher.pem"
    file.write_text(invoke_cli("public-key", released_workspace.root).stdout)
    return file


def forge_routes(release_directory):
    """Replace a data file, and its hash in the manifest."""
    file, manifest_file = release_directory / "routes.parquet", release_directory / "manifest.json"
    original_digest = hash_file(file)
    file.write_bytes(b"forged")
    manifest_file.write_text(manifest_file.read_text().replace(original_digest, hash_file(file)))


def test_verify_reports_origin_only_with_public_key(release_copy, public_key_file):
    result = invoke_cli("verify", release_copy, "--public-key", public_key_file)
    assert result.exit_code == 0
    assert read_manifest(release_copy).public_key_sha256 in result.stdout
    assert "unchecked" not in result.stdout
    assert "origin is unchecked" in invoke_cli("verify", release_copy).stdout
    assert api.verify_release(release_copy).signed_by is None


def test_verify_fails_with_public_key_when_file_and_its_hash_changed(release_copy, public_key_file):
    forge_routes(release_copy)
    assert invoke_cli("verify", release_copy).exit_code == 0
    result = invoke_cli("verify", release_copy, "--public-key", public_key_file)
    assert result.exit_code == 1
    assert "manifest.sig" in result.stderr


def test_verify_fails_with_public_key_when_release_poses_as_version_1(
    release_copy, public_key_file
):
    manifest = json.loads((release_copy / "manifest.json").read_text()) | {"format_version": 1}
    del manifest["public_key_sha256"]
    (release_copy / "manifest.json").write_text(json.dumps(manifest))
    (release_copy / "manifest.sig").unlink()
    assert invoke_cli("verify", release_copy).exit_code == 0
    assert invoke_cli("verify", release_copy, "--public-key", public_key_file).exit_code == 1


@pytest.mark.parametrize(("name", "suffix"), [("manifest.json", b"\n"), ("manifest.sig", b"\0")])
def test_verify_fails_when_a_byte_is_appended(release_copy, public_key_file, name, suffix):
    (release_copy / name).write_bytes((release_copy / name).read_bytes() + suffix)
    assert invoke_cli("verify", release_copy, "--public-key", public_key_file).exit_code == 1


def test_verify_fails_with_key_of_another_workspace(release_copy, tmp_path):
    other_workspace = create_workspace(tmp_path / "other", SETTINGS)
    (file := tmp_path / "other.pem").write_text(api.get_public_key(other_workspace.root))
    assert invoke_cli("verify", release_copy, "--public-key", file).exit_code == 1


def test_verify_rejects_file_that_is_no_ed25519_public_key(
    released_workspace, release_copy, tmp_path
):
    private_pem = released_workspace.signing_key_file.read_bytes()
    ed448_key = Ed448PrivateKey.generate().public_key()
    ed448_pem = ed448_key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    for content in (b"", b"\xff\x00", private_pem, ed448_pem):
        (file := tmp_path / "key.pem").write_bytes(content)
        result = invoke_cli("verify", release_copy, "--public-key", file)
        assert result.exit_code == 2
        assert str(file) in result.stderr
        assert private_pem.splitlines()[1].decode() not in result.output


@pytest.mark.skipif(
    not all(map(shutil.which, ("openssl", "jq", "sha256sum"))), reason="it needs openssl and jq"
)
def test_documented_openssl_commands_verify_signature_and_files(release_copy, public_key_file):
    (script,) = re.findall(r"```sh\n(openssl .*?)```", MANUAL_FILE.read_text(), re.DOTALL)

    def run_script():
        return subprocess.run(["sh", "-ec", script], cwd=release_copy, capture_output=True)

    result = run_script()
    assert result.returncode == 0
    assert read_manifest(release_copy).public_key_sha256 in result.stdout.decode()
    original = (release_copy / "routes.parquet").read_bytes()
    (release_copy / "routes.parquet").write_bytes(b"changed")
    assert run_script().returncode
    (release_copy / "routes.parquet").write_bytes(original)
    forge_routes(release_copy)
    assert run_script().returncode


def test_verify_imports_no_heavy_library(release_copy, public_key_file):
    command = [sys.executable, "-X", "importtime", "-m", "ghostfleet", "verify", release_copy]
    result = subprocess.run(
        [*command, "--public-key", public_key_file], capture_output=True, text=True, check=True
    )
    packages = set(re.findall(r"\| +(\w+)", result.stderr))
    assert "cryptography" in packages
    assert not packages & {"torch", "dagster", "numpy", "pandas", "pyarrow", "sqlalchemy"}


def test_publisher_text_stays_text_in_datasheet_and_terminal(workspace):
    publisher = {"name": "<b>Taxis</b> São\x1b[2J", "licence": "ODbL-1.0", "purpose": "a\nVerified"}
    change_settings(workspace, publisher=publisher)
    assert materialize_assets(workspace, RELEASE_ASSET).success
    (release_directory,) = list_published_directories(workspace)
    stated = read_manifest(release_directory).publisher
    assert (stated.name, stated.license, stated.contact) == (publisher["name"], "ODbL-1.0", None)
    assert "&lt;b&gt;Taxis&lt;/b&gt; São" in (release_directory / "datasheet.html").read_text()
    output = invoke_cli("verify", release_directory).stdout
    assert r"São\x1b[2J" in output
    assert "\nVerified" not in output


def test_signing_key_is_owner_only_and_in_no_other_file(released_workspace):
    key_file = released_workspace.signing_key_file
    assert key_file.stat().st_mode & 0o777 == 0o600
    secret = key_file.read_bytes().splitlines()[1]
    files = filter(Path.is_file, released_workspace.root.rglob("*"))
    assert [file for file in files if secret in file.read_bytes()] == [key_file]


def test_public_key_is_the_same_for_concurrent_first_calls(tmp_path):
    workspace = create_workspace(tmp_path, SETTINGS)
    with ThreadPoolExecutor(8) as pool:
        pems = set(pool.map(api.get_public_key, [workspace.root] * 8))
    assert pems == {api.get_public_key(workspace.root)}


def test_public_key_creates_nothing_outside_workspace(tmp_path):
    assert invoke_cli("public-key", tmp_path).exit_code == 2
    assert list(tmp_path.iterdir()) == []


def test_publish_refuses_when_signing_key_is_damaged(workspace):
    workspace.signing_key_file.write_text("damaged")
    result = materialize_assets(workspace, RELEASE_ASSET)
    assert "--rotate" in get_refusal(result, expected_type=StorageError)
    assert list_published_directories(workspace) == []
    assert workspace.signing_key_file.read_text() == "damaged"


def test_lost_key_is_replaced_only_by_rotation_and_audit_still_passes(
    released_workspace, public_key_file, tmp_path
):
    workspace = copy_workspace(released_workspace, tmp_path / "copy")
    (release_directory,) = list_published_directories(workspace)
    workspace.signing_key_file.unlink()
    with pytest.raises(StorageError, match="--rotate"):
        api.get_public_key(workspace.root)
    new_pem = invoke_cli("public-key", workspace.root, "--rotate").stdout
    assert new_pem == api.get_public_key(workspace.root) != public_key_file.read_text()
    assert api.get_public_key(workspace.root, release_directory) == public_key_file.read_text()
    assert get_audit_status(workspace, "signature") == "ok"
    (release_directory / "manifest.sig").write_bytes(bytes(64))
    assert get_audit_status(workspace, "release") == "failed"


def get_audit_status(workspace, topic):
    (status,) = (item.status for item in audit_release(workspace).findings if item.topic == topic)
    return status
