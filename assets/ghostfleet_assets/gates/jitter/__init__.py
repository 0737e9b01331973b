"""The six blocking tests that exported positions were jittered as declared.

They compare synthetic positions before and after jitter, and read no real data.
"""
