"""Pairing, ranking, the gate and findings. It returns numbers and findings, and `report/` words them."""
