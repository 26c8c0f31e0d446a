"""Input validators shared by many settings: integer ranges, misspelt names and JSON nesting depth."""

import difflib
from collections.abc import Iterable
from typing import Any

from lm_eval_causal.core.errors import InputError


def require_count(name: str, value: Any, least: int | None = 1) -> None:
    """Raise `InputError` unless the option `name` is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int) or (least is not None and value < least):
        bound = "" if least is None else f" of at least {least}"
        raise InputError(f"{name} must be a whole number{bound}, not {value!r}.")


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the known name that `name` probably misspells. `cutoff` is the minimum similarity, from 0 to 1."""
    folded = {option.lower(): option for option in known}
    matches = difflib.get_close_matches(name.lower(), folded, n=1, cutoff=cutoff)
    return folded[matches[0]] if matches else None


def is_nested_deeper(value: Any, levels: int) -> bool:
    """Whether a parsed JSON value has more than `levels` levels of lists and objects."""
    if not isinstance(value, list | dict):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(is_nested_deeper(item, levels - 1) for item in items)
