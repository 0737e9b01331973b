"""Post-processing of noisy counts into the route prior, and their transfer between road networks.

The inputs are DP outputs, the map and the settings, so fitting costs no privacy budget. Nothing
here may import `prior.measurement` or load real trips.
"""
