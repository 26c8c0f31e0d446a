"""Accuracy with the options listed in reverse."""

from lm_eval_causal.core.keys import share_key
from lm_eval_causal.metrics.base import Case, Queries, Replies, Values

REVERSED = share_key("{metric}_reversed", "Reversed", "Accuracy with the options in reverse.", higher_is_better=True)
KEYS = (REVERSED,)


def queries(case: Case) -> Queries:
    if case.example.choices is None:
        return {}
    backwards = range(len(case.example.choices.labels))[::-1]
    return {"reversed": case.changed("reversed", case.example.reordered, backwards)}


def compute(case: Case, replies: Replies) -> Values:
    return {REVERSED.of(name): value for reply in replies.get("reversed", ()) for name, value in reply.grades.items()}
