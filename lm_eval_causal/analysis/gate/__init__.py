"""The gate's decision: whether NEW is worse than BASE, from their paired values."""
