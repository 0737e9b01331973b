"""Imported once by a worker's fork server, so that each step starts with its modules loaded."""

import gc
import pkgutil
from importlib import import_module

import numba

import ghostfleet_assets

import_module("ghostfleet.cluster.step")
for module in pkgutil.walk_packages(ghostfleet_assets.__path__, "ghostfleet_assets."):
    import_module(module.name)
# Libraries import these on first use.
for module_name in ("celery.backends.database", "dagster_postgres", "psycopg2"):
    import_module(module_name)
# Numba initializes itself on the first call of any kernel, even a cached one.
numba.njit(lambda value: value)(0)
# A step's garbage collector would otherwise touch, and so copy, every preloaded memory page.
gc.freeze()
