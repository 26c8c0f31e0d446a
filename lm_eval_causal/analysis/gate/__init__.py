"""The regression gate: tests, document by document, whether a new run (NEW) is worse than a baseline run (BASE)."""
