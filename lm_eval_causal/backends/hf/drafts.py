"""Prompt lookup decoding (Saxena 2023): drafting tokens from an earlier match of an answer's end. No tensors.

One pass checks a whole draft, and only what the model would have written is kept. So a bad guess costs only time.
"""

from collections.abc import Sequence
from itertools import cycle, islice
from typing import NamedTuple

from lm_eval_causal.core.questions import Ids

LONGEST_DRAFT = 24
_LONGEST_MATCH = 12  # longer ones count as this long


class Guess(NamedTuple):
    """Drafted tokens, and the length of the earlier match that they were copied from."""

    tokens: Ids
    matched: int  # how many of the tokens before it stood there too


def as_text(ids: Sequence[int]) -> str:
    """Encode each token as one character, so that `str.rfind` can do the searching."""
    return "".join(map(chr, ids))


def guess(text: str) -> Guess:
    """What followed the latest and longest match of the end of `text`. Where that reaches the end, it loops."""
    matched = 0
    end = len(text) - 1
    while matched < _LONGEST_MATCH and (start := text.rfind(text[-matched - 1 :], 0, end)) >= 0:
        matched += 1
        end = start + matched
    return Guess(tuple(map(ord, islice(cycle(text[end:]), LONGEST_DRAFT))) if matched else (), matched)


class Drafter:
    """Learns how often a guessed token is right after a match of each length, and drafts only what is likely."""

    def __init__(self) -> None:
        self._right = [2 * length / (length + 3) for length in range(_LONGEST_MATCH + 1)]
        self._tried = [2] * (_LONGEST_MATCH + 1)

    def draft(self, found: Guess, least_chance: float) -> Ids:
        """The start of a guess, as far as the chance that all of it is right stays above `least_chance`."""
        chance = 1.0
        for place in range(len(found.tokens)):
            length = min(found.matched + place, _LONGEST_MATCH)
            chance *= self._right[length] / self._tried[length]
            if chance < least_chance:
                return found.tokens[:place]
        return found.tokens

    def learn(self, found: Guess, written: Sequence[int]) -> None:
        """Update the acceptance rates from the tokens that the model wrote, whether or not the guess was drafted."""
        for place, (guessed, token) in enumerate(zip(found.tokens, written, strict=False)):
            length = min(found.matched + place, _LONGEST_MATCH)
            self._tried[length] += 1
            self._right[length] += guessed == token
