"""Parses the final answer in a model's response and grades it, using pure text functions and no model."""
