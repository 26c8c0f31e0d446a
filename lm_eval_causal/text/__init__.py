"""Splits text in any script into words and sentences, and detects its language."""
