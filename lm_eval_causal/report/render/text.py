"""How metrics, numbers and users' text are written."""

import math
import re
from collections.abc import Iterable

from lm_eval_causal.core.keys import Key

_MOST_DECIMALS = 6

# Control characters, line separators, bidirectional overrides and lone surrogates.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """One line in which nothing can steer a terminal or break a file: such characters are spelled out."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def decimals_for(values: Iterable[float | None]) -> int:
    """Enough decimals to give a column's largest value three digits; from 1 up, one more beside a far smaller one."""
    sizes = [math.floor(math.log10(abs(value))) for value in values if value]
    return max(2 - max(sizes) + (min(sizes) + 1 < max(sizes) >= 0), 0) if sizes else 1


def fixed(value: float, decimals: int) -> str:
    """Values that would need a long row of zeros are written with an exponent."""
    if decimals > _MOST_DECIMALS or abs(value) >= 1e9:
        return f"{value:.1e}" if value else "0"
    return f"{value:z.{decimals}f}"


def explanations(keys: Iterable[Key]) -> list[str]:
    """Say what each of these metrics means, where that is known."""
    return [f"{key.label}: {key.meaning}" for key in keys if key.meaning]


def axis_title(key: Key) -> str:
    """Write a key's label with its unit."""
    return f"{key.label} ({key.unit})" if key.unit else key.label
