"""The release's data files: jitter, and the writers and readers of each format.

Only synthetic data is written here. `gates` decides whether the files may be published.
"""
