"""How metrics, numbers and users' text are written."""

import math
import re
from collections.abc import Iterable

from lm_eval_causal.metrics.blind_audit import WITHOUT
from lm_eval_causal.metrics.registry import KEYS

_MOST_DECIMALS = 6
RATING = "rating_"  # before the name of a user's column, which may be any word, even one of ours
_OTHER_NAMES = {
    "level": "Level",
    "acc": "Accuracy",
    "acc_norm": "Normalised accuracy",
    "exact_match": "Exact match",
    "probe_acc": "Probe",
    "output_acc": "Output",
    "probe_blind_acc": "Blind probe",
    "gap": "Gap",
}

# Control characters, line separators, bidirectional overrides and lone surrogates.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def name_of(key: str) -> str:
    """A key's name for readers."""
    if key.startswith(RATING):
        return f"{key.removeprefix(RATING)} (rated)"
    if key.startswith(WITHOUT):
        return f"Without {key.removeprefix(WITHOUT)}"
    return KEYS[key].label if key in KEYS else _OTHER_NAMES.get(key, key)


def explanations(keys: Iterable[str]) -> list[str]:
    """A sentence on what each of these metrics means, where we know."""
    return [f"{KEYS[key].label}: {KEYS[key].meaning}" for key in keys if key in KEYS and KEYS[key].meaning]


def axis_title(key: str) -> str:
    """A key's name with its unit."""
    if key == "answer_tokens":
        return "Answer length (tokens)"
    return f"{name_of(key)} ({KEYS[key].unit})" if key in KEYS and KEYS[key].unit else name_of(key)


def printable(text: str) -> str:
    """One line in which nothing can steer a terminal or break a file: such characters are spelled out."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def shortened(text: str, most: int = 70) -> str:
    """The beginning of a text, on one line."""
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most - 1]}…"


def decimals_for(values: Iterable[float | None]) -> int:
    """Enough decimals to give a column's largest value three digits; from 1 up, one more beside a far smaller one."""
    sizes = [math.floor(math.log10(abs(value))) for value in values if value]
    return max(2 - max(sizes) + (min(sizes) + 1 < max(sizes) >= 0), 0) if sizes else 1


def fixed(value: float, decimals: int) -> str:
    """Values that would need a long row of zeros are written with an exponent."""
    if decimals > _MOST_DECIMALS or abs(value) >= 1e9:
        return f"{value:.1e}" if value else "0"
    return f"{value:z.{decimals}f}"


def count(number: int, noun: str) -> str:
    """As in "1 answer" or "1,200 answers"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Iterable[str], most: int = 6, last: str = "and") -> str:
    """Join items, as in "a, b and c". Beyond `most` items, the last place says how many more there are."""
    items = list(items)
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return f" {last} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def spans(numbers: Iterable[int]) -> str:
    """2, 3, 4, 7 as "2–4, 7"."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return ", ".join(f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
