"""Reference-free causal metrics for language models."""
