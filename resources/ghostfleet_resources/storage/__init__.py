"""File storage with no knowledge of its contents: artifacts, atomic writes and hashes."""
