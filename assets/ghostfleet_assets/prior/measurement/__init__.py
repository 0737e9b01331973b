"""The first DP mechanism: noisy histograms. No other part of the prior reads real trips."""
