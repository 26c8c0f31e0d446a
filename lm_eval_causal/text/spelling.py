"""One spelling for the many ways in which Unicode can hold the same word."""

import unicodedata
from functools import lru_cache

import regex

# Soft hyphens, joiners, direction marks and the like, and the tatweel that stretches an Arabic word.
INVISIBLE = r"[\p{Default_Ignorable_Code_Point}\u0640]"

_INVISIBLE = regex.compile(INVISIBLE)
# NFKC takes these Thai and Lao letters apart, but ICU's dictionaries know only the whole letters.
_WHOLE_LETTERS = {unicodedata.normalize("NFKC", letter): letter for letter in "\u0e33\u0eb3\u0edc\u0edd"}
# Marks that may be left out: Arabic and Hebrew vowels, stress in Cyrillic, and the dot that İ keeps when it is lowered.
_OPTIONAL_MARKS = regex.compile(r"(?<=[\p{Arabic}\p{Hebrew}\p{Cyrillic}])\p{Mn}++|(?<=i)\u0307")
# Greek is written without its accents when it is in capitals.
_GREEK_ACCENTS = regex.compile(r"(?<=\p{Greek})\p{Mn}++")
_DIGIT = regex.compile(r"\d")


def plain_form(text: str) -> str:
    """The text without invisible characters, composed, and with ordinary letters for full-width ones and ligatures."""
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
    """The spelling under which words are compared: `plain_form`, without case or optional marks, in ASCII digits."""
    if word.isascii():
        return word.lower()
    word = plain_form(word).casefold()
    word = word.replace("ı", "i")  # a capital I stands for ı in Turkish and for i elsewhere, so the two must be equal
    word = _GREEK_ACCENTS.sub("", unicodedata.normalize("NFD", word))
    word = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFC", word))
    return _DIGIT.sub(_ascii_digit, word)


def _ascii_digit(digit: regex.Match[str]) -> str:
    # The regex module can know digits that are newer than Python's own Unicode tables. Those stay as they are.
    return str(unicodedata.decimal(digit[0], digit[0]))
