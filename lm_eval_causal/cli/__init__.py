"""The `lm-eval-causal` command. Each command imports its heavy parts inside its function."""
