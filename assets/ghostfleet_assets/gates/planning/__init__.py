"""Measures of whether a release answers a transport planner's questions as the real fleet would.

They are reported beside real-versus-real floors, and block no release.
"""
