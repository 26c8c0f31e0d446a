"""Resolves the metric names that a user types, as in --sort and --metric, to those of the stored runs."""

from collections.abc import Iterable, Sequence

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.entries import RATING
from lm_eval_causal.core.checks import nearest
from lm_eval_causal.core.errors import InputError


def known_metrics(names: Iterable[str], boards: Sequence[Board], purpose: str) -> list[str]:
    """Resolve the user's comma-separated metric names. A harness filter suffix, as in "acc,none", is not split off."""
    filters = {name for board in boards for run in board.runs for name in run.filters}
    joined: list[str] = []
    for name in filter(None, (part.strip() for names_text in names for part in names_text.split(","))):
        if joined and name in filters and "," not in joined[-1]:
            joined[-1] += f",{name}"
        else:
            joined.append(name)
    return list(dict.fromkeys(known_metric(name, boards, purpose) for name in joined))


def known_metric(name: str, boards: Sequence[Board], purpose: str) -> str:
    """Resolve a metric name that the user typed to its stored name. Raises `InputError` if no run has it."""
    known = list(dict.fromkeys(key for board in boards for row in board.rows for key in row.keys))
    metric, _, filter_name = name.partition(",")
    is_first_filter = any(filter_name in run.filters[:1] for board in boards for run in board.runs)
    if found := next((key for key in (name, RATING + name, metric if is_first_filter else name) if key in known), None):
        return found
    hint = f"Did you mean {guess}? " if (guess := nearest(name, known)) else ""
    raise InputError(f"These runs have no metric {name!r} to {purpose}. {hint}They have: {', '.join(known)}.")
