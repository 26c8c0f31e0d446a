"""Encodes lists of words as strings, which rapidfuzz and `str.find` compare much faster than lists."""

from collections.abc import Sequence

ONLY_IN_FIRST = "\0"
ONLY_IN_SECOND = "\1"
_FIRST_SHARED_CODE = 2


def pack(first: Sequence[str], second: Sequence[str]) -> tuple[str, str]:
    """Encode two word lists as strings of one character per word. Characters match exactly where the words do."""
    shared = set(first).intersection(second)
    characters = {word: chr(code) for code, word in enumerate(shared, _FIRST_SHARED_CODE)}
    packed_first = "".join([characters.get(word, ONLY_IN_FIRST) for word in first])
    packed_second = "".join([characters.get(word, ONLY_IN_SECOND) for word in second])
    return packed_first, packed_second
