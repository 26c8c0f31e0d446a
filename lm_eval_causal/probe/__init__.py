"""The hidden-state probe beside the spoken answer, with its controls and interventions."""
