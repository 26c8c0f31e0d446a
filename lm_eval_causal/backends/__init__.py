"""Back ends, which run a model: token ids in, token ids and log-probabilities out. `base.py` has the interface."""
