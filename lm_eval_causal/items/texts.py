"""Searching and comparing the texts of prompts, in any script."""

import re
from collections.abc import Collection, Iterator, Sequence
from difflib import SequenceMatcher

from rapidfuzz.distance import Prefix

from lm_eval_causal.core.questions import Span

# Matches a letter of a script that puts spaces between words. From U+0E00 (Thai) on, most characters count as words.
SPACED_LETTER = r"(?:[^\W\d_\u0e00-\u1dff\u2000-\U0010ffff])"
_TOKEN = re.compile(rf"{SPACED_LETTER}+|\d+|.", re.DOTALL)
_WORD = re.compile(rf"{SPACED_LETTER}+|\d+|[^\W_]")
_SPACES = re.compile(" {2,}")  # removing words leaves runs of spaces
_WITHIN_A_WORD = re.compile(rf"{SPACED_LETTER}{{2}}|\d{{2}}")


def words(text: str) -> list[str]:
    """Split a text into its words and numbers."""
    return _WORD.findall(text)


def normalized(text: str) -> str:
    """Lowercase a text and collapse its whitespace, for comparison."""
    return " ".join(text.casefold().split())


def is_boundary(text: str, offset: int) -> bool:
    """Whether `offset` is at a word boundary in `text`, that is, not inside a word or a number."""
    return offset == 0 or not _WITHIN_A_WORD.match(text, offset - 1)


def occurrences(text: str, part: str) -> Iterator[Span]:
    """Yield the span of each whole-word occurrence of `part` in `text`."""
    start = text.find(part) if part else -1
    while start >= 0:
        if is_boundary(text, start) and is_boundary(text, start + len(part)):
            yield start, start + len(part)
        start = text.find(part, start + 1)


def count(text: str, part: str) -> int:
    """Count the whole-word occurrences of `part` in `text`."""
    return sum(1 for _ in occurrences(text, part))


def line_end(text: str, offset: int) -> int:
    """Find the end of the line that holds `offset`."""
    end = text.find("\n", offset)
    return len(text) if end < 0 else end


def is_subsequence(part: str, text: str) -> bool:
    """Whether deleting characters from `text` can give `part`, without assembling a word from scattered letters."""
    offset = 0
    for token in _TOKEN.findall(part):
        offset = text.find(token, offset)
        if offset < 0:
            return False
        offset += len(token)
    return True


def without_words(text: str, removed: Collection[str]) -> str:
    """Delete the words in `removed` from `text`, and collapse the spaces that this leaves."""
    shorter = _WORD.sub(lambda match: "" if match[0] in removed else match[0], text) if removed else text
    return text if shorter == text else _SPACES.sub(" ", shorter)


def common_text(texts: Sequence[str]) -> str:
    """Keep only the words, punctuation and whitespace that all `texts` have in the same order."""
    distinct = [_TOKEN.findall(text) for text in dict.fromkeys(texts)]
    if len(distinct) == 1:
        return texts[0]
    shared = set(distinct[0]).intersection(*distinct[1:])
    kept, *others = [[token for token in tokens if token in shared] for tokens in distinct]
    for other in others:
        remaining = iter(other)
        if not all(token in remaining for token in kept):
            blocks = SequenceMatcher(None, kept, other).get_matching_blocks()
            kept = [token for start, _, size in blocks for token in kept[start : start + size]]
    text = "".join(kept)
    return text if text in texts else _SPACES.sub(" ", text)


def common_prefix(first: str, second: str) -> str:
    """Return the longest common prefix of two strings."""
    return first[: Prefix.similarity(first, second)]
