"""From the fleet's files to projected trips, stored by day, and the holdout split.

`readers/` parses files into fixes, and `segmentation/` groups fixes into rides and trips. All
outputs are exact, so they are stored in `private/`.
"""
