"""Signs that answers are broken, whatever they score."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain

from lm_eval_causal.core.records import SCALAR_KEYS, Record

_RUN = 4  # tokens
_FEWEST_ALIKE = 3
_NEARLY_ALL = 0.8


def is_repetitive(record: Record) -> bool:
    """Whether over half of the answer's runs of four tokens have come before in it, or it is one token repeated."""
    ids = record.answer_ids
    runs = set(zip(*[ids[start:] for start in range(_RUN)], strict=False))
    return 2 * len(runs) < len(ids) - _RUN + 1 or is_one_token_repeated(record)


def is_one_token_repeated(record: Record) -> bool:
    ids = record.answer_ids
    return len(ids) >= _RUN and ids.count(sorted(ids)[len(ids) // 2]) >= _NEARLY_ALL * len(ids)  # it is the median


def count_answers(documents: Sequence[Sequence[Record]]) -> dict[str, int]:
    """From each document's repeats: how many documents each mean covers, and how many answers raise each flag."""
    records = [record for repeats in documents for record in repeats]
    keys = dict.fromkeys([*SCALAR_KEYS, *(key for record in records for key in record.scores)])
    defined = Counter(
        chain.from_iterable(
            {key for record in repeats for key, value in record.values().items() if value is not None}
            for repeats in documents
        )
    )
    counts = {key: defined[key] for key in keys}
    # One question may be asked many times, and may well get one answer.
    said = {(record.context, record.question): "".join(record.token_texts).strip() for record in records}
    return counts | {
        "answers": len(records),
        "questions": len(said),
        "alike_answers": max(Counter(filter(None, said.values())).values(), default=0),
        "empty_answers": sum(not record.answer_tokens for record in records),
        "repetitive_answers": sum(map(is_repetitive, records)),
        "one_token_answers": sum(map(is_one_token_repeated, records)),
        "unfinished_thinking": sum(record.unfinished_thinking for record in records),
    }


def signs_of_breakage(counts: Mapping[str, int]) -> list[str]:
    """Why a run's answers look broken, from `count_answers`; nothing where they do not."""
    answers, questions, signs = counts["answers"], counts["questions"], []
    if (alike := counts["alike_answers"]) >= max(_FEWEST_ALIKE, _NEARLY_ALL * questions):
        signs.append(f"nearly all are alike, with the same answer to {alike} of {questions} questions")
    if 2 * (looping := counts["one_token_answers"]) >= answers > 0:
        signs.append(f"{looping} of {answers} are one token repeated")
    elif (looping := counts["repetitive_answers"]) >= _NEARLY_ALL * answers > 0:
        signs.append(f"{looping} of {answers} repeat themselves in a loop")
    if (empty := counts["empty_answers"]) >= _NEARLY_ALL * answers > 0:
        signs.append(f"{empty} of {answers} are empty")
    return signs
