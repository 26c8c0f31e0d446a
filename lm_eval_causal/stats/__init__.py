"""Intervals, correlations and paired tests. None and NaN are missing values, dropped row by row."""
