"""The tasks' YAML files and bundled data. A package, so that the `lm_eval.tasks` entry point can name it."""
