"""The recipient's exports: matrices, road segments, a trip table and a SUMO scenario.

They read a release's directory and no workspace. To start quickly, they import neither the models
nor the modules that compile kernels.
"""
