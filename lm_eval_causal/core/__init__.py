"""Definitions that every other folder shares: records, options, pools, hashes and errors."""
