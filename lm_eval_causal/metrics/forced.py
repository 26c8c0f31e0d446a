"""The `forced` check: prompt the model for a final answer where it stated none. `outcomes.py` scores the result.

The answer's own tokens are kept, so a back end can reuse their KV cache.
"""

from typing import Any

import numpy as np

from lm_eval_causal.core.records import option_shares
from lm_eval_causal.grading.forced import force
from lm_eval_causal.grading.reader import read_answer, value_at
from lm_eval_causal.metrics.base import Case, Continuation, Queries, Query, Values

CHECK = "forced"
KEYS = ()
_MOST_TOKENS = 16
_SPELLINGS = (" {}", " ({}")  # the ways to write an option label after "The answer is"
_NO_PREFIX = "an encoder-decoder model cannot be made to continue its answer"


def queries(case: Case) -> Queries:
    record, form, encode = case.record, case.example.form, case.encode
    if CHECK not in case.example.checks or form is None or encode is None:
        return {}
    if not record.unfinished_thinking and read_answer(record.answer, form, record.ending).stated:
        return {}
    forcing = force("".join(record.token_texts), form, case.think_end)
    if forcing is None:
        return {}
    prefix = case.answer[: record.token_at(len(forcing.kept))] + encode(forcing.cue)
    if form.options:
        spellings = {
            label: [*(one.format(label) for one in _SPELLINGS), f" {text}"] for label, text in form.options.items()
        }
        return {label: [Query(case.own, prefix, encode(one)) for one in own] for label, own in spellings.items()}
    if case.is_seq2seq:
        record.left_out[CHECK] = _NO_PREFIX
        return {}
    return {CHECK: [Continuation(prefix, _MOST_TOKENS)]}


def compute(case: Case, results: Any) -> Values:
    form = case.example.form
    if not results or form is None:
        return {}
    if form.options:
        # Average the probabilities of each option's label and of its text: small models often know only the text.
        bits = np.array([[tokens.sum() for tokens in results[label]] for label in form.options])
        by_label, by_text = np.logaddexp2.reduce(bits[:, :-1], axis=1), bits[:, -1]
        votes = np.add(option_shares(by_label.tolist()) or 0, option_shares(by_text.tolist()) or 0)
        return {"forced_answer": list(form.options)[int(votes.argmax())]}
    stated = value_at(results[CHECK][0].text, 0, form)
    return {"forced_answer": (stated.text or None) if stated else None}
