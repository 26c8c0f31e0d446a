"""Pairing, ranking, the regression gate and findings. Returns numbers and findings, which `report/` puts into words."""
