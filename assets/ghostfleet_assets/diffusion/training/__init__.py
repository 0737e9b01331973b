"""Training of the denoiser: pretraining on simulated trips (phase I), then DP-SGD (phase II).

Real trips enter only in `private.py`, through the DP-SGD mechanism of `ghostfleet_assets.privacy`.
This package also records which spends a set of weights depends on.
"""
