"""The conventional metrics that the causal ones are compared with: overlap with references, and coherence."""
