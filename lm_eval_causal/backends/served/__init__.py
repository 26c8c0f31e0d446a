"""Models that SGLang or vLLM runs: behind a server's address, or in this process."""
