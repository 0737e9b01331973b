"""Helpers that damage a workspace, and that read its audit."""

import sqlite3
from contextlib import closing, contextmanager

from ghostfleet_assets.audit.release_audit import audit_release
from ghostfleet_resources.storage.hashing import hash_file


def list_findings(workspace, status, release_id=None):
    findings = audit_release(workspace, release_id).findings
    return [finding for finding in findings if finding.status == status]


def format_findings(workspace, status, release_id=None):
    findings = list_findings(workspace, status, release_id)
    return "\n".join(f"{finding.topic}: {finding.message}" for finding in findings)


def list_failed_topics(workspace, release_id=None):
    return [finding.topic for finding in list_findings(workspace, "failed", release_id)]


def flip_bit(content, relative_offset=0.5):
    modified = bytearray(content)
    modified[int(relative_offset * (len(content) - 1))] ^= 1
    return bytes(modified)


@contextmanager
def corrupt_file(file, relative_offset=0.5):
    """Flip one bit of `file` for the duration of the block."""
    original = file.read_bytes()
    file.write_bytes(flip_bit(original, relative_offset))
    try:
        yield
    finally:
        file.write_bytes(original)


def execute_ledger_sql(workspace, statement, *parameters):
    with closing(sqlite3.connect(workspace.ledger_file)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def hash_files(*paths):
    """Return the SHA-256 of every file at or under `paths`."""
    files = (file for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    return {file: hash_file(file) for file in files}
