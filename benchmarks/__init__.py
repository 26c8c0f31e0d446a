"""Measurements of speed and memory. `python -m benchmarks` runs them; docs/studies/speed.md explains them."""
