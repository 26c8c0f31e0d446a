"""All code that imports lm-evaluation-harness. This file stays empty, since Python imports it at every start-up."""
