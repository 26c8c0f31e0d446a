"""A task's fields, options and roles. Nothing here imports `lm_eval`."""
