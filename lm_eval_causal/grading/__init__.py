"""Reading the answer that a response states, and deciding its outcome. Pure functions over text, with no model."""
