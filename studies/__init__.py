"""Evidence of what the metrics mean. Each study reruns with one command, and prints its page's tables."""
