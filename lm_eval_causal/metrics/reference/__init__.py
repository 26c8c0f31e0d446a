"""Conventional metrics, as baselines for the causal ones: overlap with reference answers, and coherence."""
