"""Map matching: assigns each real trip a connected route on the road network.

`matcher` is the public interface and `hmm` its algorithm. The other modules select one matched
segment per ride, extend it to the external stations and store the daily partitions. The output is
real data without noise.
"""
