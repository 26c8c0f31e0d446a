"""Moved to `items/fields.py`."""

from lm_eval_causal.items.fields import Doc

__all__ = ["Doc"]
