"""Formats metrics, numbers and users' text for display."""

import math
import re
from collections.abc import Iterable

from lm_eval_causal.core.keys import Key

_MOST_DECIMALS = 6

# Control characters, line separators, bidirectional overrides and lone surrogates.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Escape control characters and line breaks, so that the text cannot control a terminal or break a file."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def decimals_for(values: Iterable[float | None]) -> int:
    """Choose the decimal places for a column of numbers, so that the largest shows 3 significant digits.
    The largest shows 4 digits if it is at least 1 and another number is far smaller.
    """
    sizes = [math.floor(math.log10(abs(value))) for value in values if value]
    return max(2 - max(sizes) + (min(sizes) + 1 < max(sizes) >= 0), 0) if sizes else 1


def fixed(value: float, decimals: int) -> str:
    """Format a number with fixed decimals, or with an exponent if it would need a long row of zeros."""
    if decimals > _MOST_DECIMALS or abs(value) >= 1e9:
        return f"{value:.1e}" if value else "0"
    return f"{value:z.{decimals}f}"


def explanations(keys: Iterable[Key]) -> list[str]:
    """Write a line that explains each of these metrics, if its meaning is known."""
    return [f"{key.label}: {key.meaning}" for key in keys if key.meaning]


def axis_title(key: Key) -> str:
    """Write a metric's label with its unit."""
    return f"{key.label} ({key.unit})" if key.unit else key.label
