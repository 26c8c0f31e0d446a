"""Prompt lookup decoding (Saxena 2023): drafts tokens by copying what followed the last n-gram earlier in the text.

One pass checks a whole draft, and only what the model would have written is kept. So a bad guess costs only time.
"""

from collections.abc import Sequence
from itertools import cycle, islice
from typing import NamedTuple

from lm_eval_causal.core.questions import Ids

LONGEST_DRAFT = 24
_LONGEST_MATCH = 12  # longer ones count as this long


class Guess(NamedTuple):
    """Draft tokens for speculative decoding, and the length of the earlier n-gram match that they followed."""

    tokens: Ids
    matched: int  # how many of the tokens before it stood there too


def as_text(ids: Sequence[int]) -> str:
    """Encode each token as one character, so that `str.rfind` can do the searching."""
    return "".join(map(chr, ids))


def guess(text: str) -> Guess:
    """Guess the next tokens: find the longest suffix of `text` that occurred earlier, and copy what followed its latest
    occurrence. If the copy reaches the end of `text`, it repeats.
    """
    matched = 0
    end = len(text) - 1
    while matched < _LONGEST_MATCH and (start := text.rfind(text[-matched - 1 :], 0, end)) >= 0:
        matched += 1
        end = start + matched
    return Guess(tuple(map(ord, islice(cycle(text[end:]), LONGEST_DRAFT))) if matched else (), matched)


class Drafter:
    """Tracks draft tokens' acceptance rate by n-gram match length, and drafts only tokens likely to be accepted."""

    def __init__(self) -> None:
        self._right = [2 * length / (length + 3) for length in range(_LONGEST_MATCH + 1)]
        self._tried = [2] * (_LONGEST_MATCH + 1)

    def draft(self, found: Guess, least_chance: float) -> Ids:
        """Return the longest prefix of the guessed tokens whose chance of being accepted is at least `least_chance`."""
        chance = 1.0
        for place in range(len(found.tokens)):
            length = min(found.matched + place, _LONGEST_MATCH)
            chance *= self._right[length] / self._tried[length]
            if chance < least_chance:
                return found.tokens[:place]
        return found.tokens

    def learn(self, found: Guess, written: Sequence[int]) -> None:
        """Update draft acceptance rates by comparing all guessed tokens, drafted or not, with the tokens `written`."""
        for place, (guessed, token) in enumerate(zip(found.tokens, written, strict=False)):
            length = min(found.matched + place, _LONGEST_MATCH)
            self._tried[length] += 1
            self._right[length] += guessed == token
