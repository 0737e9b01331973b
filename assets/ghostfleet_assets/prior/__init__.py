"""The route prior: a DP model of demand, route choice, travel time and shifts.

`measurement` computes noisy histograms of real trips, and is the only part that reads them.
`fitting` post-processes those histograms into the parameters of `model`, from which trips are
sampled.
"""
