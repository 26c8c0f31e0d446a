"""Grouping questions into pools, by their text and a seed. An answer is scored after each question in its pool."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from lm_eval_causal.core.errors import MAX_POOL_SIZE
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.questions import Question, as_text

_BLANK_LINE = re.compile(r"\n\s*\n")


class Pools:
    """Shuffles the distinct questions by a hash with `seed`, and splits them into groups ("pools") of `size`."""

    def __init__(self, question_ids: Iterable[str], size: int, seed: int) -> None:
        self.order = sorted(set(question_ids), key=lambda question: fingerprint(seed, question))
        self.size = min(size, len(self.order))
        self.position = {question: index for index, question in enumerate(self.order)}

    def pool_of(self, question: str) -> list[str]:
        """Return the ids of all questions in the group ("pool") that contains `question`, including its own."""
        return self.members(self.block_of(question))

    def block_of(self, question: str) -> int:
        """Return the index of the group of questions ("pool") that contains `question`."""
        return self.position[question] // self.size

    def members(self, block: int) -> list[str]:
        """List the question ids in group number `block`. A short last group is padded with the first questions."""
        return [self.order[(block * self.size + offset) % len(self.order)] for offset in range(self.size)]


def unrelated_others(pool: Sequence[Question], own_index: int) -> list[int]:
    """List the indices of the questions in `pool` that share no question text or passage with `pool[own_index]`.

    Text that the whole pool shares, such as an instruction or a system prompt, is ignored.
    """
    texts = [_texts(question) for question in pool]
    own_texts = texts[own_index] - frozenset.intersection(*texts)
    return [index for index, others in enumerate(texts) if index != own_index and own_texts.isdisjoint(others)]


@lru_cache(maxsize=MAX_POOL_SIZE)
def _texts(question: Question) -> frozenset[str]:
    """Return the question's text and each of its passages, with whitespace and case normalised."""
    asked, context = question.shown()
    passages: list[str] = []
    if context:
        value = question.fields[question.main_field]
        passages = [as_text(item) for item in value] if isinstance(value, list) else _BLANK_LINE.split(context)
    return frozenset(" ".join(text.split()).casefold() for text in [asked, *passages] if text.strip())
