"""Words of any script, and their packing into strings for rapidfuzz."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import regex

from lm_eval_causal.core.errors import InputError

# Scripts written without spaces, where each character counts as a word.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
# Unicode files ª, º and the modifier apostrophes under letters, but English text uses them as punctuation.
_LETTER = r"[[\p{L}\p{Nd}〇]--[ªº\u02b0-\u02ff]]"
_MARK = r"[\p{M}--\p{Variation_Selector}]"
_SPACED = f"[{_LETTER}--{_UNSPACED}]"
_WORD = regex.compile(f"{_SPACED}[{_SPACED}{_MARK}]*|{_LETTER}{_MARK}*", regex.VERSION1)
_ASCII_WORD = regex.compile("[a-z0-9]+")


def split_words(text: str) -> list[str]:
    """Lower-cased runs of letters and digits, without punctuation or symbols."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    return _WORD.findall(unicodedata.normalize("NFC", text.lower()))


def stems(text: str) -> list[str]:
    return [_stem(word) if len(word) > 3 and word.isascii() else word for word in split_words(text)]


@lru_cache(maxsize=1 << 16)
def _stem(word: str) -> str:
    from nltk.stem.porter import PorterStemmer

    return PorterStemmer().stem(word)


def word_spans(text: str) -> list[tuple[int, int]]:
    return [word.span() for word in _WORD.finditer(text)]


def pack(first: Sequence[str], second: Sequence[str]) -> tuple[str, str]:
    """Two word lists with one character a word, equal across the lists exactly where the words are."""
    letters = {word: chr(2 + number) for number, word in enumerate(set(first).intersection(second))}
    return "".join([letters.get(word, "\0") for word in first]), "".join([letters.get(word, "\1") for word in second])


def check_references(references: Sequence[str]) -> None:
    """A bare string would otherwise pass for a list of one-character references."""
    if isinstance(references, str) or len(references) == 0:
        raise InputError("An answer needs a list of one or more references. Write a single one as [reference].")
