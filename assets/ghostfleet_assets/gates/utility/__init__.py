"""The four utility checks and the fidelity metrics, which compare synthetic with held-out trips.

All results are computed from real data without noise, so they are never published.
"""
