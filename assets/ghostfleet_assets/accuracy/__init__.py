"""The error model of a release: its estimation from DP outputs, and the intervals that it gives.

Nothing here reads real data, so the model is post-processing and costs no privacy budget.
`model.py`, `intervals.py` and `traffic.py` also serve recipients, and must import quickly.
"""
