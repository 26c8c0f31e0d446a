"""Normalises Unicode text, so that different encodings of the same word compare equal."""

import unicodedata
from functools import lru_cache

import regex

# Invisible characters to ignore: soft hyphens, joiners, direction marks, and the tatweel that stretches Arabic words.
INVISIBLE = r"[\p{Default_Ignorable_Code_Point}\u0640]"

_INVISIBLE = regex.compile(INVISIBLE)
# Thai and Lao letters to recompose after NFKC splits them, since ICU's word dictionaries know only the whole letters.
_WHOLE_LETTERS = {unicodedata.normalize("NFKC", letter): letter for letter in "\u0e33\u0eb3\u0edc\u0edd"}
# Optional diacritics to ignore: Arabic and Hebrew vowels, Cyrillic stress marks, and the dot left by lowercasing İ.
_OPTIONAL_MARKS = regex.compile(r"(?<=[\p{Arabic}\p{Hebrew}\p{Cyrillic}])\p{Mn}++|(?<=i)\u0307")
# Greek accents are ignored when comparing words, since Greek in capitals is written without them.
_GREEK_ACCENTS = regex.compile(r"(?<=\p{Greek})\p{Mn}++")
_DIGIT = regex.compile(r"\d")


def plain_form(text: str) -> str:
    """Normalise a text by NFKC (full-width letters and ligatures become ordinary), and drop invisible characters."""
    text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
    for parts, letter in _WHOLE_LETTERS.items():
        text = text.replace(parts, letter)
    return text


@lru_cache(maxsize=1 << 16)
def decomposed_length(text: str) -> int:
    """Count the visible code points after NFKD decomposition. A text and its `plain_form` have the same count."""
    return len(unicodedata.normalize("NFKD", _INVISIBLE.sub("", text)))


@lru_cache(maxsize=1 << 16)
def comparable_form(word: str) -> str:
    """Normalise a word for comparison: NFKC, case-folded, without optional diacritics, and with ASCII digits."""
    if word.isascii():
        return word.lower()
    word = plain_form(word).casefold()
    word = word.replace("ı", "i")  # a capital I stands for ı in Turkish and for i elsewhere, so the two must be equal
    word = _GREEK_ACCENTS.sub("", unicodedata.normalize("NFD", word))
    word = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFC", word))
    return _DIGIT.sub(_ascii_digit, word)


def _ascii_digit(digit: regex.Match[str]) -> str:
    # Keep a digit unchanged if the regex module knows it but Python's older Unicode tables do not.
    return str(unicodedata.decimal(digit[0], digit[0]))
