"""The metrics through training: a Trainer callback, and sweeps over checkpoints."""
