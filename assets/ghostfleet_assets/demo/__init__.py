"""The simulator behind `ghostfleet demo`: a fictional city and the GPS of its taxi fleet.

The output is a deterministic function of the seed. A stored demo can be extended by a day, so the
random draws of the city, its demand and its drivers must not change.
The simulator shares no code with the generative model, so that the demo is an independent test of
that model.
"""
