"""Publication, and what follows it: the manifest, its signature, lineage, withdrawal and pruning.

`publishing.py` is the only code that adds to `releases/`, and it decides whether a release is
refused. Checking a past release belongs in `audit`.
"""
