"""Whether a full stop ends a sentence, or belongs to an abbreviation, an initial or an ordinal number.

yasbd decides that for the languages that it knows. English has its own short lists here, because yasbd needs a capital
after the stop, which models often do not write, and cuts names such as "the U.S. State Department".
"""

from __future__ import annotations

import unicodedata
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import regex

from lm_eval_causal.text.language import ENGLISH, is_plainly_english, likely_languages

if TYPE_CHECKING:
    from yasbd import BoundaryDetector

THAI = "th"

# Languages whose sentences never end in ".". Their splitting rules are not used as a fallback for other languages.
_WITHOUT_FULL_STOPS = ("am", "hy", "my", THAI)

_LAST_WORD = regex.compile(r"[\p{Latin}\p{Cyrillic}\d.'’]+", regex.REVERSE)
_INITIALS = regex.compile(r"(?:\p{L}{1,2}\.)*\p{L}")
_NEVER_LAST = regex.compile(r"mr|mrs|ms|dr|prof|rev|gen|gov|sen|rep|lt|col|sgt|capt|mt|vs|v|cf|e\.g|i\.e")
_BEFORE_NUMBER = regex.compile("no|nos|fig|eq|vol|pp|ch|sec|art|approx|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec")
_SOMETIMES_LAST = regex.compile("etc|inc|ltd|co|corp|jr|sr|st|ave|dept|al")
# Words that often start a sentence. "A" or "I" followed by a full stop is excluded, since that is an initial.
_OPENER = regex.compile(
    r"(?:An?|The|This|That|These|Those|There|It|He|She|They|We|I|You|His|Her|But|And|However|In|If|When)\b(?!\.)"
)

_HAN = regex.compile(r"\p{Han}")
_LAST_LETTER = regex.compile(r"\p{L}", regex.REVERSE)
# The sentence splitter yasbd gets only a few words of context. With more, it mistakes "5 - 3 + 1" for a list.
_WORDS_BEFORE = 3
_WORDS_AFTER = 2


@lru_cache(maxsize=1024)  # a model that loops writes the same text again and again
def foreign_language(before: str, after: str) -> str | None:
    """Detect the language around a full stop, among those the splitter yasbd supports. None for English and Chinese.

    Args:
        before: The text up to the stop.
        after: The text from the next word on.
    """
    if _HAN.search(_last_words(before)):  # Chinese ends sentences with 。, so this stop is in a name or a quotation
        return None
    sample = f"{before} {after}"
    last_letter = _LAST_LETTER.search(before)
    if last_letter and not sample.isascii():  # the mark may end an English sentence in the middle of Thai text
        sample = _in_script_of(last_letter[0], sample)
    if is_plainly_english(sample):
        return None
    likeliest, *others = likely_languages(sample)
    if likeliest == ENGLISH:
        return None

    from yasbd import get_supported_langs

    supported = get_supported_langs()
    if likeliest in supported:
        return likeliest
    return next(language for language in others if language in supported and language not in _WITHOUT_FULL_STOPS)


def ends_english_sentence(before: str, after: str) -> bool:
    """Whether a full stop ends an English sentence. `before` ends at the stop, and `after` starts at the next word."""
    match = _LAST_WORD.match(before)
    last_word = match[0].lower().lstrip("'’") if match else ""
    if _NEVER_LAST.fullmatch(last_word):
        return False
    if _BEFORE_NUMBER.fullmatch(last_word) and after[:1].isdigit():
        return False
    if _SOMETIMES_LAST.fullmatch(last_word) or _INITIALS.fullmatch(last_word):
        return _OPENER.match(after) is not None
    return True


def ends_foreign_sentence(before: str, after: str, language: str) -> bool:
    """Whether the splitter yasbd finds a sentence break between `before`, with its final punctuation, and `after`."""
    before = before.replace("_", " ")  # yasbd would take Markdown's underscores for a part of the word
    left = _last_words(before)
    right = " ".join(after.split()[:_WORDS_AFTER])
    return len(left) in _detector(language).detect(f"{left} {right}")


def _last_words(text: str) -> str:
    return " ".join(text.split()[-_WORDS_BEFORE:])


def _in_script_of(letter: str, text: str) -> str:
    """The text without the letters and marks of other scripts than that of `letter`."""
    kept_scripts = (_script(letter), None)
    return "".join(character for character in text if _script(character) in kept_scripts)


@lru_cache(maxsize=1 << 14)
def _script(character: str) -> str | None:
    """The first word of a letter's or mark's Unicode name, such as LATIN or THAI. None for any other character."""
    if unicodedata.category(character)[0] not in "LM":
        return None
    return unicodedata.name(character, "").partition(" ")[0]


@cache
def _detector(language: str) -> BoundaryDetector:
    from yasbd import BoundaryDetector

    return BoundaryDetector(language, preserve_quote_and_paren=False)
