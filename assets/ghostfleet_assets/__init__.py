"""The pipeline's stages, from raw GPS to a published release, and the types that they share.

A stage's `assets.py` and `checks.py` wire it into Dagster. Its other modules are plain functions
over arrays. `docs/architecture.md` lists the packages in import order.
"""
