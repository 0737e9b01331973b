"""The membership veto: tests of whether synthetic trips copy real ones. `veto` combines them.

All results are computed from real data without noise, so they are never published.
"""
