"""Splits a text in any script into sentences, and finds their character offsets.

This file finds the marks that can end a sentence, and what trails them: closing quotes, footnote marks and Markdown.
Whether a full stop belongs to an abbreviation depends on the language, and `abbreviations.py` decides that. Each
decision reads only the text near its mark, so a text may mix languages, and the time grows linearly with its length.
"""

from collections.abc import Iterable
from itertools import pairwise

import regex

from lm_eval_causal.core.questions import Span
from lm_eval_causal.text.abbreviations import THAI, ends_english_sentence, ends_foreign_sentence, foreign_language
from lm_eval_causal.text.spelling import plain_form

_NEARBY = 200  # characters on each side of a mark

_CLOSER = r"""["'”’»)\]）】》」』]"""
# Any quotation mark before a space is a closing one, as in German. French also has a space before its closing ».
_CLOSER_BEFORE_SPACE = rf"(?:{_CLOSER}|[“‘«‹›]|[ \xa0\u202f]»(?!\p{{L}}))"
_FOOTNOTE = (
    r"(?:\[{1,2}[^\[\]\n]{1,30}\]{1,2}(?:\([^()\s]{1,300}\))?"  # [1], [^note], [citation needed], [1](link)
    r"|【\d[^【】\n]{0,30}】|<sup>[^<\n]{1,30}</sup>|[⁰¹²³⁴-⁹†‡](?:[,˒][⁰¹²³⁴-⁹])*)"
)
_DECORATION = r"(?:[*_~`\p{Cf}\p{Emoji_Presentation}]|</\w{1,8}>)"
# Punctuation that always ends a sentence, even with no space after it: 。 । ؟ ። and so on, plus Tibetan །.
# Full stops of any width are not sure sentence ends (names and numbers have them), nor is Burmese ၊ (a comma).
_SURE_MARK = r"[[\p{Sentence_Terminal}།]--[.!?．․﹒၊‼⁇⁈⁉‽]]"
_ENDING = regex.compile(
    rf"(?P<sure>{_SURE_MARK}|(?<=[\p{{Han}}\p{{Hiragana}}\p{{Katakana}}])[!?]|(?<=\p{{Hiragana}})．)"
    rf"(?:{_SURE_MARK}|[!?])*+(?:{_CLOSER}|{_FOOTNOTE}|</\w{{1,8}}>)*+"
    r"|(?P<stop>(?<![.!?…])[.!?…]++|(?<=\p{Greek}\p{M}*)[;\u037e])"
    rf"(?P<trailer>(?:(?P<closer>{_CLOSER_BEFORE_SPACE})|{_FOOTNOTE}|{_DECORATION}){{0,32}}+)(?=\s|\p{{Han}})"
    r"|(?P<line>(?:\r\n|[\n\r\u2028\u2029])\s*+)"
    r"|(?<=\p{Thai})(?P<thai_space> )(?= *\p{Thai})",
    regex.VERSION1,
)
# A Japanese sentence goes on after a quotation that a particle follows: 「休みです。」と言った。
_QUOTATION_GOES_ON = regex.compile(rf"[^「」『』\n]{{0,{_NEARBY}}}[」』](?:と(?!ころ|ても)|って|など|[をのがに])")
_EMPHASIS_MARKERS = ("**", "__", "~~", "*", "_")
_FOOTNOTES = regex.compile(f"{_FOOTNOTE}++")
_CITATIONS_AFTER_SPACE = regex.compile(r"(?: ?\[\^?\d[\d, –-]{0,20}\])++(?=\s|$)")
_LINE_OPENING = regex.compile(r"""["'“‘(]?\p{Ll}""")
_BEFORE_NEXT_WORD = regex.compile(r"""(?:[\s*_"'“‘„«»(¿¡]|[—–](?=\s))*+""")
_FIRST_LETTER = regex.compile(r"\p{L}")
_LIST_NUMBER = regex.compile(r"[\s*#]{0,8}\d{1,3}")
_LETTER_OR_DIGIT = regex.compile(r"[\p{L}\p{Nd}]")
_LEADING_BRACKET = regex.compile(r"\s*+\[")


def split_sentences(text: str) -> list[str]:
    """Split a text into stripped sentences. A piece with no letter or digit is not a sentence."""
    return [text[start:end] for start, end in sentence_spans(text)]


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """Split `text` into sentences, and return each one's start and end character offsets."""
    cuts = [0]
    for ending in _ENDING.finditer(text):
        if ending.end() > cuts[-1] and _ends_sentence(text, cuts[-1], ending):
            cuts.append(_end_of_sentence(text, ending))
    cuts.append(len(text))

    pieces = [(start, end) for start, end in pairwise(cuts) if _LETTER_OR_DIGIT.search(text, start, end)]
    return [span for start, end in pieces if (span := stripped(text, start, end))]


def sentences_within(text: str, spans: Iterable[Span]) -> list[Span]:
    """Find the sentences inside each of `spans`, as offsets into the whole text."""
    return [(first + start, first + end) for first, last in spans for start, end in sentence_spans(text[first:last])]


def stripped(text: str, start: int, end: int) -> Span | None:
    """Trim the whitespace from both ends of a span. Returns None if nothing is left."""
    piece = text[start:end]
    return (end - len(piece.lstrip()), start + len(piece.rstrip())) if piece.strip() else None


def _ends_sentence(text: str, start: int, ending: regex.Match[str]) -> bool:
    """Whether the sentence that began at `start` ends at `ending`, a matched punctuation mark, line break or space."""
    if ending["sure"]:
        return not _QUOTATION_GOES_ON.match(text, ending.end("sure"))
    if ending["line"]:
        return not _is_wrapped_line(text, ending)
    if ending["thai_space"]:  # Thai has no mark, so yasbd goes by the words that usually end or open a sentence
        return ends_foreign_sentence(*_text_around(text, ending), THAI)
    return _stop_ends_sentence(text, start, ending)


def _is_wrapped_line(text: str, ending: regex.Match[str]) -> bool:
    """Whether the matched `ending` is only line wrapping: a single line break before a lowercase letter."""
    line_breaks = len(f"{ending['line']}.".splitlines()) - 1
    return line_breaks == 1 and _LINE_OPENING.match(text, ending.end()) is not None


def _stop_ends_sentence(text: str, start: int, ending: regex.Match[str]) -> bool:
    """Whether a full stop, an ellipsis, or a question or exclamation mark ends the sentence."""
    stop = ending["stop"]
    before, after = _text_around(text, ending)
    # If a sentence starts in lowercase, the writer uses no capitals, so the next word's case is no evidence.
    in_lower_case = _begins_in_lower_case(text, start)
    if after[:1].islower():
        if ending["closer"] or stop.endswith(("..", "…")):
            return False
        if not in_lower_case and (ending["trailer"] or stop in ";\u037e"):
            return False
    if stop != ".":
        return True
    if _LIST_NUMBER.fullmatch(text, start, ending.start()):
        return False

    language = foreign_language(before, after) if after else None  # at the text's end, the language changes nothing
    if language is None:
        return ends_english_sentence(before, after)
    if in_lower_case:
        after = after[:1].upper() + after[1:]
    return ends_foreign_sentence(f"{before}.", after, language)


def _text_around(text: str, ending: regex.Match[str]) -> tuple[str, str]:
    """Return the normalised text before a possible sentence `ending`, and the text from the next word after it."""
    before = text[max(0, ending.start() - _NEARBY) : ending.start()]
    after = text[ending.end() : ending.end() + _NEARBY]
    return plain_form(before), _BEFORE_NEXT_WORD.sub("", plain_form(after), count=1)


def _begins_in_lower_case(text: str, start: int) -> bool:
    letter = _FIRST_LETTER.search(text, start, start + _NEARBY)
    return letter is not None and letter[0].islower()


def _end_of_sentence(text: str, ending: regex.Match[str]) -> int:
    """Find where a sentence ends, including any closing Markdown emphasis and citations after its final punctuation."""
    end = ending.end()
    if ending["line"] or ending["thai_space"]:
        return end
    # Markdown emphasis after a full stop joins the sentence only if it closes: **不行。**好, not 不行。**好**.
    line = text[max(0, end - _NEARBY) : end].rpartition("\n")[2]
    for marker in _EMPHASIS_MARKERS:
        if text.startswith(marker, end) and line.count(marker) % 2 == 1:
            end += len(marker)
    footnotes = _FOOTNOTES.match(text, end)
    if footnotes:
        end = footnotes.end()
    # Attach a trailing [1] to this sentence, unless the text starts with "[": then such numbers label what follows.
    citations = _CITATIONS_AFTER_SPACE.match(text, end)
    if citations and not _LEADING_BRACKET.match(text, 0, _NEARBY):
        end = citations.end()
    return end
