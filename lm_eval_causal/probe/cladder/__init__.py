"""A yes/no linear probe of hidden states on the CLadder causal-reasoning benchmark: data, classifier, interventions."""
