"""Groups fixes into rides, removes outliers and duplicates, and splits rides into trips."""
