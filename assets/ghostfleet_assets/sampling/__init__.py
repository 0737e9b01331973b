"""Sampling of the synthetic fleet from the route prior, the denoiser and the map.

Plans are denoised, aligned to roads, filtered, assigned to vehicles and joined by empty legs. This
is post-processing: nothing here reads real trips, or imports ingestion, matching, fitting or
training.
"""
