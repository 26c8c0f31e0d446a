"""Tracks the evaluation metrics over training, with a Trainer callback or a sweep over saved checkpoints."""
