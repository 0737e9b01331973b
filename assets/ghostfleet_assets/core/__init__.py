"""Data types and utilities that several stages share.

Trips, routes, plans, motion, shifts, the road network and the fleet are stored as flat NumPy
arrays. This package imports no stage, and holds no privacy or release policy.
"""
