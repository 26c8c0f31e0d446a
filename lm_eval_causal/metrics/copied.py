"""How much of an answer is copied from its input. A control, since copying scores high on every form of QACI."""

from collections.abc import Iterable

from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.base import Bits, Case, Key, Prompts, Values
from lm_eval_causal.metrics.reference.words import split_words

KEYS = (
    Key(
        "copied_share",
        "Copied",
        meaning="The part of the answer's three-word runs that stand in its input. Copying lifts every form of QACI.",
        column=3,
    ),
)
MOSTLY_COPIED = 0.8


def prompts(case: Case) -> Prompts:
    return {}


def compute(case: Case, bits: Bits) -> Values:
    return {"copied_share": copied_share(case.record)}


def copied_share(record: Record) -> float | None:
    return share_copied(record.answer, [record.question, record.context or ""])


def share_copied(answer: str, inputs: Iterable[str]) -> float | None:
    if not (runs := _runs(answer)):
        return None
    known = {run for text in inputs for run in _runs(text)}
    return sum(run in known for run in runs) / len(runs)


def _runs(text: str) -> list[tuple[str, str, str]]:
    words = split_words(text)
    return list(zip(words, words[1:], words[2:], strict=False))
