"""Splits a text in any script into words.

Where a script has spaces, a word is a run of letters and digits, as in rouge-score. ICU's dictionaries split Thai, Lao,
Khmer, Burmese and Japanese. In Chinese each character counts as a word, as is usual in its evaluation.

Han characters alone do not show whether they are Chinese or Japanese. So texts that are compared must be split alike:
call `is_japanese` once, on the text that does not depend on the model, and pass the result as `japanese` for all.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import regex

from lm_eval_causal.text.spelling import INVISIBLE, comparable_form, decomposed_length, plain_form

# ª, º and modifier apostrophes do not count as letters here, despite Unicode: English uses them as punctuation.
# Kangxi radicals do count as letters, since text taken from a PDF often has them in place of Han characters.
_LETTER = rf"[[\p{{L}}\p{{Nd}}〇\u2f00-\u2fd5]--[ªº\u02b0-\u02ff]--{INVISIBLE}]"
_ATTACHED = rf"[\p{{M}}ﾞﾟ{INVISIBLE}]"  # belongs to the letter before it
_HAN = rf"[{_LETTER}&&\p{{Han}}]"
_KANA = rf"[{_LETTER}&&[\p{{Hiragana}}\p{{Katakana}}ーｰ]]"
_SOUTHEAST_ASIAN = r"[\p{L}&&[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]"
_SPACED = f"[{_LETTER}--{_HAN}--{_KANA}--{_SOUTHEAST_ASIAN}]"


def _run_pattern(japanese_letter: str) -> regex.Pattern[str]:
    """Build a regex for one word or, as the group `unspaced`, a run of text without spaces (Thai, Japanese...)."""
    spaced_word = f"{_SPACED}[{_SPACED}{_ATTACHED}]*"
    southeast_asian_run = f"{_SOUTHEAST_ASIAN}[{_SOUTHEAST_ASIAN}{_ATTACHED}]*"
    japanese_run = f"{japanese_letter}[{japanese_letter}{_ATTACHED}]*"
    han_character = f"{_HAN}{_ATTACHED}*"
    pattern = f"{spaced_word}|(?P<unspaced>{southeast_asian_run}|{japanese_run})|{han_character}"
    return regex.compile(pattern, regex.VERSION1)


_RUN = _run_pattern(_KANA)
_RUN_IN_JAPANESE = _run_pattern(f"[{_KANA}{_HAN}]")
_LETTER_WITH_MARKS = regex.compile(f".{_ATTACHED}*", regex.VERSION1)
_ASCII_WORD = regex.compile("[a-z0-9]+")
_KANA_LETTER = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
_HAN_LETTER = regex.compile(r"\p{Han}")
_FORMAT_CHARACTER = regex.compile(r"\p{Cf}")

_JAPANESE_SHARE = 0.2  # low enough for a headline, and high enough for Chinese that quotes a Japanese name
_LONGEST_UNSTEMMED = 3  # as in rouge-score


class Word(NamedTuple):
    """A word's start and end character offsets in the original text, and its normalised form for comparison."""

    start: int
    end: int
    form: str


def is_japanese(*texts: str) -> bool:
    """Whether kana make up at least a fifth of the texts' kana and Han characters."""
    text = "".join(texts)
    kana = len(_KANA_LETTER.findall(text))
    if kana == 0:
        return False
    han = len(_HAN_LETTER.findall(text))
    return kana >= _JAPANESE_SHARE * (kana + han)


def find_words(text: str, japanese: bool | None = None) -> list[Word]:
    """Find a text's words, with their character offsets. Punctuation and symbols are not words.

    Args:
        text: A whole text. A dictionary can split a part of a text differently from the whole.
        japanese: Whether Han characters form Japanese words, or count one by one. None decides from `text`.
    """
    if japanese is None:
        japanese = is_japanese(text)
    words: list[Word] = []
    for run in _runs(japanese).finditer(text):
        if run["unspaced"]:
            words.extend(_dictionary_words(run))
        else:
            words.append(Word(run.start(), run.end(), comparable_form(run[0])))
    return words


def split_words(text: str, japanese: bool | None = None) -> list[str]:
    """Split a text into words, each normalised (case-folded and so on) for comparison."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    return [word.form for word in find_words(text, japanese)]


def stems(text: str, japanese: bool | None = None) -> list[str]:
    """Split a text into normalised words, and return the Porter stem of each."""
    return [stem(word) for word in split_words(text, japanese)]


@lru_cache(maxsize=1 << 16)
def stem(form: str) -> str:
    """Porter-stem a normalised word. As in rouge-score, only ASCII words of four letters or more are stemmed."""
    if len(form) <= _LONGEST_UNSTEMMED or not form.isascii():
        return form
    from nltk.stem.porter import PorterStemmer

    return PorterStemmer().stem(form)


def respell(text: str, *, japanese: bool, add_spaces: bool) -> str:
    """Normalise each word of a text (case, Unicode form) but keep the punctuation, as input to an external tokenizer.

    Args:
        text: A whole text.
        japanese: As for `find_words`.
        add_spaces: Whether to put spaces around the words that a dictionary finds.
    """

    def respelled(run: regex.Match[str]) -> str:
        if add_spaces and run["unspaced"]:
            return "".join(f" {word.form} " for word in _dictionary_words(run))
        return comparable_form(run[0])

    if text.isascii():
        return text.lower()
    return _FORMAT_CHARACTER.sub("", _runs(japanese).sub(respelled, text))


def _runs(japanese: bool) -> regex.Pattern[str]:
    return _RUN_IN_JAPANESE if japanese else _RUN


def _dictionary_words(run: regex.Match[str]) -> Iterator[Word]:
    """Split text in a script without spaces, such as Thai or Japanese, into words with ICU's dictionaries.

    ICU reads the run's plain form, so that the Unicode form cannot change the result. To find its breaks in the
    original text, both are measured by `decomposed_length`, which is the same in every form.
    """
    from icu4py.breakers import WordBreaker

    pieces = WordBreaker(plain_form(run[0]), "und")
    breaks = set(accumulate(map(decomposed_length, pieces)))
    start = run.start()
    length = 0
    for letter in _LETTER_WITH_MARKS.finditer(run.string, run.start(), run.end()):
        length += decomposed_length(letter[0])
        if length in breaks:
            yield Word(start, letter.end(), comparable_form(run.string[start : letter.end()]))
            start = letter.end()
