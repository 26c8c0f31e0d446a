"""Defines, for every kind of run, when two runs have the same item, the same task or the same model."""
