"""The DP-RNTraj diffusion model, which generates a trip's motion along a planned route.

`model/` defines the denoiser and reads no real data. `training/` fits it.
"""
