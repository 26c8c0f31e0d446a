"""Parsing a multiple-choice option, or yes or no, at a given offset in a response."""

import re
from collections.abc import Mapping
from functools import lru_cache

from lm_eval_causal.core.answer_forms import SEVERAL, Stated
from lm_eval_causal.grading.phrases import AND, OR
from lm_eval_causal.items.texts import SPACED_LETTER, line_end

_LONGEST = 600  # the most characters to read as an option's text
_MARKUP = r"[\s:：*_`\"'“「$(\[{}（【<]|\\[(\[]|\\(?:text|textbf|mathrm|mathbf|boxed)\b"
_FILLER = r"\.\.\.|(?:the )?(?:option|choice|letter|(?:la )?opción|l'option|вариант)\b|选项|選項"
_ADVERB = r"(?:most likely|likely|probably|clearly|therefore|indeed|actually|still|thus)\b,?"
_LEAD = re.compile(rf"(?:{_MARKUP}|{_FILLER}|{_ADVERB}){{0,24}}", re.I)
_CLOSE = r"(?:[*_`\"'”」$)\]}）】]|\\[)\]]){0,8}"
_JOINT = re.compile(rf"{_CLOSE}\.?[ ]?,?[ ]?\(?(?:(?P<or>{OR})|{AND})(?: maybe| possibly| perhaps)?", re.I)
_NEXT_WORD = re.compile(rf"{_CLOSE} ?[^\W\d]")
# Matches prose after a label that is also a word ("A dog", "I think"). "A because" and "A." still count as labels.
_GOES_ON = re.compile(r"(?: |['’](?=\w))(?!(?:because|since|as|and|or|is|which|given|based)\b)[^\W\d]")
_YES_NO = re.compile(
    r"(?:(?P<yes>yes|true|valid|sí|oui|vrai|ja|да|是的?|正确|对|はい)"
    r"|no|false|invalid|non|faux|nein|нет|不是|否|错误|不对|いいえ)"
    rf"(?={_CLOSE}(?: ?[-–—(/]? | ?[^\w ]|\Z|です))(?![-'’]| (?!because|since|as\b|or\b|and\b)\w)",
    re.I,
)


def _plain(text: str) -> str:
    return re.sub(r"\A\s*(?:the|an?) (?=\w\w)|\\text|[\s$*`\"'\\{}()]", "", text.casefold()).rstrip(".。")


@lru_cache(maxsize=256)
def _label_pattern(labels: tuple[str, ...]) -> re.Pattern[str]:
    names = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    return re.compile(rf"(?:{names})(?!{SPACED_LETTER}|\d|[.,]\d|\.[a-z]\.|-\w|_\w| ?[=+^])", re.I)


def _skip_markup(text: str, start: int) -> int:
    return lead.end() if (lead := _LEAD.match(text, start)) else start


def _label_at(text: str, start: int, options: Mapping[str, str]) -> Stated | None:
    match = _label_pattern(tuple(options)).match(text, start)
    if not match:
        return None
    label = next((label for label in options if label.casefold() == match[0].casefold()), None)
    if label is None:
        return None
    if (match[0] != label or label in "AIaiАВС") and _GOES_ON.match(text, match.end()):
        return None
    return Stated(label, match.span())


def _text_at(text: str, start: int, options: Mapping[str, str]) -> Stated | None:
    """Find the option whose text equals the rest of the line or sentence from `start`. None unless exactly one does."""
    line = text[start : start + _LONGEST].partition("\n")[0]
    for clause in (line, re.split(r"\. |。|, (?:because|since|as|which) ", line)[0]):
        wanted = _plain(clause)
        labels = [label for label, option in _plain_options(tuple(options.items())) if option == wanted]
        if wanted and len(labels) == 1:
            return Stated(labels[0], (start, start + len(clause.rstrip(" .。*\"'`"))))
    return None


@lru_cache(maxsize=16)
def _plain_options(options: tuple[tuple[str, str], ...]) -> list[tuple[str, str]]:
    return [(label, _plain(option)) for label, option in options]


def option_at(text: str, start: int, options: Mapping[str, str]) -> Stated | None:
    """Parse the multiple-choice option whose label or text follows offset `start`, skipping markup such as ** or $."""
    start = _skip_markup(text, start)
    stated = _label_at(text, start, options)
    if stated is None or _NEXT_WORD.match(text, stated.span[1]) or text.startswith(",", stated.span[1]):
        by_text = _text_at(text, start, options)  # as in "B cells" or "I and II"
        if by_text or stated is None:
            return by_text
    end = stated.span[1]
    after = _skip_markup(text, end + len(text[end : end + 8]) - len(text[end : end + 8].lstrip(".)*）")))
    if after > end and "\n" not in text[end:after]:
        if text.startswith(options[stated.text], after):
            end = after + len(options[stated.text])
        elif (named := _text_at(text, after, options)) and named.text != stated.text:
            return SEVERAL  # one option's label with another's text
    if joint := _JOINT.match(text, end):
        other = _label_at(text, _skip_markup(text, joint.end()), options)
        is_remark = (
            other
            and not joint["or"]
            and re.match(rf"{_CLOSE} (?!and\b|or\b)\w|{_CLOSE}[不错是]", text[other.span[1] : other.span[1] + 16])
        )
        if other and other.text != stated.text and not is_remark:
            return SEVERAL
    return stated


def labels_in(text: str, start: int, end: int, options: Mapping[str, str]) -> list[Stated]:
    """Find the option labels in a passage that are clearly labels: in brackets, after "option", or starting a line."""
    pattern = re.compile(r"(?<!\w)[(（](?=\w[)）])|(?:[Oo]ption|[Cc]hoice|选项) ?\**|^[-* ]*(?=\w[.):：．、])", re.M)
    found = (_label_at(text, match.end(), options) for match in pattern.finditer(text, start, end))
    return [one for one in found if one and text[slice(*one.span)] == one.text]


def option_on_line(text: str, start: int, options: Mapping[str, str]) -> Stated | None:
    """Parse a line that is only a multiple-choice option, or starts with one as a heading, such as "B. Suburbs"."""
    stated = option_at(text, start, options)
    if stated is None or stated is SEVERAL:
        return stated
    rest = text[stated.span[1] : line_end(text, stated.span[1])][:_LONGEST]
    if re.match(rf"{_CLOSE} ?(?:is (?:the )?(?:correct|right|best|answer)|是?正确)", rest):
        return stated
    if re.search(r"\b(?:incorrect|wrong|not correct)\b|错误|不正确", rest.replace(options[stated.text], "")):
        return None
    said, option = _plain(rest).lstrip(".:-]、．"), _plain(options[stated.text])
    if not re.search(r"\w", said) or said == option:
        return stated
    if not re.match(r"\**[.)\]:）．。、]", rest) or text[slice(*stated.span)] != stated.text:
        return None
    # A leading "A" or digit may just number a list or a solution step, and "A:" may stand for "Answer:".
    is_ambiguous = stated.text.isdecimal() or (
        stated.text == next(iter(options)) and (rest[0] == ":" or len(rest) > 40)
    )
    return stated if not is_ambiguous or said.startswith(option) or option.startswith(said) else None


def yes_no_at(text: str, start: int) -> Stated | None:
    """Read the yes or no that follows `start`. True and valid count as yes."""
    match = _YES_NO.match(text, _skip_markup(text, start))
    if not match:
        return None
    joint = _JOINT.match(text, match.end())
    other = joint and _YES_NO.match(text, _skip_markup(text, joint.end()))
    if other and bool(other["yes"]) != bool(match["yes"]):
        return SEVERAL
    return Stated("yes" if match["yes"] else "no", match.span())
