"""The diffusion model: token encoding, conditioning, the denoiser, its scheduler and checkpoints.

Training and sampling both import this package, so code that loads real trips does not belong here.
Attribute names of the `nn.Module` classes are keys in stored checkpoints and must not change.
"""
