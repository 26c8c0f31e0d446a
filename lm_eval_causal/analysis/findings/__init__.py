"""Findings: the conclusions that a run's results support, as data that `report/` puts into words."""
