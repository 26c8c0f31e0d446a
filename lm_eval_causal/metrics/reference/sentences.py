"""Sentence splitting by rule, for English and Chinese. Models also write in lower case, so no capital is required."""

from itertools import pairwise

import regex

_CLOSERS = r"""["'”’»)\]）】》」』]*+"""
_ENDING = regex.compile(
    rf"(?P<wide>[。！？।؟][。！？!?]*+{_CLOSERS}|(?<=\p{{Han}})[!?]++{_CLOSERS})"
    rf"|(?<![.!?…])(?P<stop>[.!?…]++)(?P<closers>{_CLOSERS})(?=\s|\p{{Han}})"
    r"|(?P<line>(?:\r\n|[\n\r\u2028\u2029])\s*+)"
)
_LAST_WORD = regex.compile(r"[\p{Latin}\p{Cyrillic}\d.'’]*$")
_NEXT_WORD = regex.compile(r"""\s*+["'“‘(]?(\w{0,12})""")
_LIST_NUMBER = regex.compile(r"[\s*#]{0,8}\d{1,3}")
_INITIALS = regex.compile(r"(?:\p{L}{1,2}\.)*\p{L}")
_HAS_WORD = regex.compile(r"[\p{L}\p{Nd}]")


def _one_of(words: str) -> regex.Pattern:
    return regex.compile(words.replace(" ", "|"))


_NEVER_LAST = _one_of(r"mr mrs ms dr prof rev gen gov sen rep lt col sgt capt mt vs v cf e\.g i\.e")
_BEFORE_NUMBER = _one_of("no nos fig eq vol pp ch sec art approx jan feb mar apr jun jul aug sep sept oct nov dec")
_SOMETIMES_LAST = _one_of("etc inc ltd co corp jr sr st ave dept al")
_OPENERS = _one_of("A An The This That These Those There It He She They We I You His Her But And However In If When")


def split_sentences(text: str) -> list[str]:
    """The sentences of a text, stripped. A piece with no letter or digit is not a sentence."""
    return [text[start:end] for start, end in sentence_spans(text)]


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """Where each of them starts and ends."""
    cuts = [0]
    for ending in _ENDING.finditer(text):
        if _ends_sentence(text, cuts[-1], ending):
            cuts.append(ending.end())
    pieces = ((start, end, text[start:end]) for start, end in pairwise([*cuts, len(text)]))
    return [(end - len(one.lstrip()), start + len(one.rstrip())) for start, end, one in pieces if _HAS_WORD.search(one)]


def _ends_sentence(text: str, start: int, ending: regex.Match) -> bool:
    if ending["wide"]:
        return True
    after = _matched(_NEXT_WORD.match(text, ending.end()), 1)
    if ending["line"]:  # one line break before a small letter is a wrapped line
        return not after[:1].islower() or len((ending["line"] + ".").splitlines()) > 2
    if after[:1].islower() and (ending["closers"] or ending["stop"].endswith(("..", "…"))):
        return False
    if ending["stop"] != ".":
        return True
    if _LIST_NUMBER.fullmatch(text, start, ending.start()):
        return False
    before = _matched(_LAST_WORD.search(text[max(start, ending.start() - 16) : ending.start()]), 0)
    before = before.lower().lstrip("'’")
    if _NEVER_LAST.fullmatch(before) or (_BEFORE_NUMBER.fullmatch(before) and after[:1].isdigit()):
        return False
    if _SOMETIMES_LAST.fullmatch(before) or _INITIALS.fullmatch(before):
        return _OPENERS.fullmatch(after) is not None and not text.startswith(f" {after}.", ending.end())
    return True


def _matched(match: regex.Match | None, group: int) -> str:
    return match[group] if match else ""
