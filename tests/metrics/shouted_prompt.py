"""The error rate when the model answers a prompt in capitals."""

from lm_eval_causal.core.keys import share_key
from lm_eval_causal.core.questions import as_text
from lm_eval_causal.metrics.base import Case, Queries, Replies, Values

KEYS = (share_key("shouted_errors", "Errors when shouted at", higher_is_better=False),)


def queries(case: Case) -> Queries:
    if not case.example.is_generated:
        return {}
    return {"shouted": [case.example.with_prompt(as_text(case.reply.prompt).upper())]}


def compute(case: Case, replies: Replies) -> Values:
    return {"shouted_errors": 1 - replies["shouted"][0].grades["exact_match"]} if replies else {}
