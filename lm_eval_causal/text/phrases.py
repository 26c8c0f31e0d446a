"""Helpers for wording messages: counts with plurals, lists, number ranges and shortened texts."""

from collections.abc import Iterable


def shortened(text: str, most: int = 70) -> str:
    """Put a text on one line, and cut it to at most `most` characters, ending in an ellipsis if it was cut."""
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most - 1]}…"


def count(number: int, noun: str) -> str:
    """Format a number with its singular or plural noun, as in "1 answer" or "1,200 answers"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Iterable[str], most: int = 6, last: str = "and") -> str:
    """Join items as in "a, b and c". A list of more than `most` items is cut short, and ends like "and 3 more"."""
    items = list(items)
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return f" {last} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def spans(numbers: Iterable[int]) -> str:
    """Format integers with consecutive ones as ranges: 2, 3, 4, 7 becomes "2–4, 7"."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return ", ".join(f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def is_quotable(text: str, most: int = 60) -> bool:
    """Whether a setting's value is short and plain enough to stand in a sentence."""
    return 0 < len(text) <= most and text.isprintable() and text == text.strip()
