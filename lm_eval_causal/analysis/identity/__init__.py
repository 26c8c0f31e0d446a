"""The one definition each of the same item, the same task and the same model, for every kind of run."""
