"""The metrics, in bits and float64. Each is a module that defines `KEYS`, `queries` and `compute`; see `base.py`."""
