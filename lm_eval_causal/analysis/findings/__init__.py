"""What the evidence of a run supports, as data."""
