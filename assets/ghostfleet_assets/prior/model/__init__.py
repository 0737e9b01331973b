"""The route prior's stored parameters, its samplers, and the definitions of its histograms.

The binning functions here serve real and simulated trips alike. Nothing here loads real trips or
spends privacy budget.
"""
