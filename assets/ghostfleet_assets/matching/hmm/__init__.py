"""The hidden Markov model map matcher: candidate search, shortest paths and Viterbi decoding.

Only Numba kernels and the array structures that they read belong here. Numba invalidates a cached
kernel only when the kernel's own file changes: after editing an `inline_kernel`, delete
`__pycache__/*.nb?` here and in the parent package.
"""
