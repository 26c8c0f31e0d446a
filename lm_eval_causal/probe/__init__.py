"""A linear probe of a model's hidden states, compared with the model's own answers, with controls and interventions."""
