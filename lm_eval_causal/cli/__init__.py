"""The `lm-eval-causal` command. Each subcommand imports slow modules inside its function, to start quickly."""
