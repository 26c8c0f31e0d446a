"""The metrics, in bits and float64. A file here that defines `KEYS`, `prompts` and `compute` is one; see `base.py`."""
