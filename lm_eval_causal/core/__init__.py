"""Definitions that every other folder shares: scored answers, settings, question pools, hashes and errors."""
