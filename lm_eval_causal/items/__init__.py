"""Finding and editing the question and the options in a task's prompts. Nothing here imports `lm_eval`."""
