"""Compares, ranks and tests evaluation runs. Returns numbers and conclusions, which `report/` puts into words."""
