"""Words, sentences and language, in any script."""
