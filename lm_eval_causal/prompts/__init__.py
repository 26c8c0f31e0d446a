"""Converts between text and token ids: prompts, truncation, answers and their thinking, and stop conditions."""
