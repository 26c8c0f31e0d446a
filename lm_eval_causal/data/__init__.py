"""Reads the input: users' files, Python lists, and data sets."""
