"""The scoring pipeline behind every entry point: it sends examples to the model and returns scored answers."""
