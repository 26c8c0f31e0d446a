"""Measurements of speed and memory. `python -m benchmarks` runs them; docs/speed.md explains them."""
