"""Finds the options that follow labels, such as "A.", "(β)", "③" or "17:", in a rendered prompt."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import pairwise
from typing import NamedTuple

from lm_eval_causal.core.questions import Span
from lm_eval_causal.items.item import Item
from lm_eval_causal.items.texts import SPACED_LETTER, common_prefix, is_boundary, line_end, words

IsTemplate = Callable[[str], bool]  # whether all of a task's documents have this text in their prompts

CUE = re.compile(r"[^\n:：.?？]{1,30}[:：] ?")  # such as "Question: " or "Answer:"
_CLOSER = r"[.):：．、）\]】>।۔][.:]?|[ ]?[-–—|=](?=\s)|[ ][.):](?=\s)"
_SENTENCE_BREAK = re.compile(r"[.!]\s+\w|[。！]\w|[?？؟]")
_ROMAN = ("i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x")
_LARGEST_STEP = 5  # the largest gap between labels' code points: the Arabic and Thai orders skip some letters
_MOST_UNSCORED = 24  # options that a prompt may list after those that the task scores
_MOST_UNLISTED = 10  # labels that a task may score after those that the prompt lists


@dataclass(frozen=True)
class Listing:
    """The location of the list of answer options in a prompt's text.

    Attributes:
        text: The text.
        start: Where the first option begins, with its label.
        spans: Where each option's own text lies, in the order shown. An empty option has an empty span.
        labels: The label before each option, or "" where it has none.
        choices: For each listed option, its index among the choices that the task scores, or None.
        is_certain: False if the match could be an accident of the question's wording.
        is_delimited: False where the last option may run on, or may take in part of the question.
    """

    text: str
    start: int
    spans: Sequence[Span]
    labels: Sequence[str]
    choices: Sequence[int | None]
    is_certain: bool = True
    is_delimited: bool = True

    @property
    def options(self) -> list[str]:
        """The text of each option."""
        return [self.text[start:end] for start, end in self.spans]

    @property
    def whole(self) -> str:
        """The text from the first label to the end of the last option."""
        return self.text[self.start : self.spans[-1][1]]


class _Marker(NamedTuple):
    """One occurrence of an option label in a prompt, with its punctuation, such as "(B)"."""

    place: int  # the label's index among the labels
    start: int
    end: int
    style: tuple[str, str, bool]  # its opening and closing punctuation, and whether it is upper case
    starts_line: bool
    has_value: bool  # whether one of the document's field values follows the label


def bare_labels(choices: Sequence[str]) -> list[str]:
    """Strip labels of their punctuation, and of words that they all begin with: "Option (A)" gives "A"."""
    shared = re.sub(r"\S*\Z", "", reduce(common_prefix, choices, choices[0])) if choices else ""
    labels = [choice.removeprefix(shared).strip() for choice in choices]
    return [label.strip(" ()[]（）【】.:：．、*") or label for label in labels]


def is_sequence(labels: Sequence[str]) -> bool:
    """Whether option labels without punctuation form a sequence, such as A, B, C or 1, 2, 3, in any alphabet."""
    if len(labels) < 2:
        return False
    if all(label.isdecimal() for label in labels):
        return all(int(second) == int(first) + 1 for first, second in pairwise(labels))
    if all(len(label) == 1 and label.isalnum() for label in labels):
        return all(0 < ord(second) - ord(first) <= _LARGEST_STEP for first, second in pairwise(labels))
    return tuple(label.lower() for label in labels) == _ROMAN[: len(labels)]


def behind_labels(text: str, labels: Sequence[str], item: Item, is_template: IsTemplate) -> Listing | None:
    """Find the options that follow `labels`, such as A, B and C, in `text`. Of several full lists, take the last.

    Args:
        text: The item's text, or a changed one.
        labels: The labels that the task scores, without punctuation. The text may list a few more or fewer.
        item: The item, whose field values show where an option ends.
        is_template: Detects boilerplate, to tell an instruction that mentions the labels from a list of options.
    """
    shown_labels = (*labels, *_successors(labels))
    markers = list(_markers(text, shown_labels, item))
    ranked = []
    for chain in (_with_leading_word(text, one) for one in _chains(text, markers, len(labels))):
        is_inline = _is_inline(chain)
        spans, is_delimited = _option_spans(text, chain, item, is_template)
        listing = Listing(
            text,
            chain[0].start,
            spans,
            labels=[shown_labels[marker.place] for marker in chain],
            choices=[marker.place if marker.place < len(labels) else None for marker in chain],
            is_certain=is_sequence(labels) and not labels[0].isdecimal(),
            is_delimited=is_delimited,
        )
        with_values = sum(marker.has_value for marker in chain)
        only_names_labels = not (words(listing.options[0]) and words(listing.options[-1]))  # "Say (A), (B) or (C)."
        follow_their_options = all(text.startswith("\n", marker.end) for marker in chain)  # "dog (A)"
        if not (is_inline and (follow_their_options or (only_names_labels and with_values < 2))):
            is_instruction = is_inline and is_template(listing.whole)
            scored = sum(marker.place < len(labels) for marker in chain)
            ranked.append(((not is_instruction, scored, chain[-1].start, with_values), listing))
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _successors(labels: Sequence[str]) -> list[str]:
    if not is_sequence(labels) or labels[-1].lower() in _ROMAN[1:4]:
        return []
    steps = range(1, _MOST_UNSCORED + 1)
    if labels[-1].isdecimal():
        return [str(int(labels[-1]) + step) for step in steps]
    following = [chr(ord(labels[-1][-1]) + step) for step in steps]
    return [label for label in following if label.isalnum() and label.isupper() == labels[-1].isupper()]


@lru_cache(maxsize=64)
def _marker_pattern(labels: tuple[str, ...]) -> re.Pattern[str]:
    names = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    label = rf"(?<!{SPACED_LETTER})(?P<label>{names})"
    return re.compile(rf"(?P<open>[(\[（【<]?)\**{label}\**(?P<close>{_CLOSER})?(?:\*\*)?[ \t]*", re.IGNORECASE)


def _markers(text: str, labels: tuple[str, ...], item: Item) -> Iterator[_Marker]:
    indices = {label.casefold(): index for index, label in reversed(list(enumerate(labels)))}
    counts_up = is_sequence(labels[:2])
    is_short = counts_up or all(len(label) == 1 for label in labels)
    for match in _marker_pattern(labels).finditer(text):
        label, closer = match["label"], (match["close"] or "").strip()
        if label.casefold() not in indices or not all(is_boundary(text, edge) for edge in match.span("label")):
            continue
        before = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
        starts_line = len(before) <= 4 and not words(before)
        has_value = _value_end(text, match.end(), item) is not None
        is_symbol = not (label.isalpha() or label.isdecimal()) and len(label) == 1  # such as ①
        is_spaced = match.end() > match.end("label")
        is_decimal_number = closer == "." and label.isdecimal() and text[match.end("close") :][:1].isdecimal()
        if closer and not is_decimal_number:
            is_label = starts_line or has_value or len(label) == 1 or counts_up
        else:
            is_label = is_symbol or (is_spaced and ((has_value and is_short) or (starts_line and counts_up)))
        if is_label:
            style = (match["open"], closer, label.isupper())
            yield _Marker(indices[label.casefold()], match.start(), match.end(), style, starts_line, has_value)


def _chains(text: str, markers: Sequence[_Marker], count: int) -> Iterator[list[_Marker]]:
    """Yield runs of labels (A, B, C...) that may be the option list, per punctuation style, one per line or inline."""
    by_style = defaultdict(list)
    for marker in markers:
        by_style[marker.style].append(marker)
    punctuated = [marker for marker in markers if marker.style[1]]
    longest = 0
    for group in by_style.values():
        has_first_line = any(marker.starts_line and marker.place == 0 for marker in group)
        by_line = _chain(text, [one for one in group if one.starts_line or not (one.place or has_first_line)], count)
        is_complete = len(by_line) >= count
        after = line_end(text, by_line[-1].end) if is_complete else 0
        inline = _chain(text, [marker for marker in group if marker.start >= after], count)
        for chain in (by_line, inline):
            if chain:
                longest = max(longest, len(chain))
                yield chain
    if longest < count and (mixed := _chain(text, [marker for marker in punctuated if marker.starts_line], count)):
        yield mixed


def _chain(text: str, markers: Sequence[_Marker], count: int) -> list[_Marker]:
    """Pick the last ascending run of option labels. It may have gaps, but needs 2 labels and half of `count`."""
    by_index = defaultdict(list)
    for marker in markers:
        by_index[marker.place].append(marker)
    best: list[_Marker] = []
    for length in range(count, max(count - _MOST_UNLISTED, 1), -1):
        if len(best) >= length:
            break
        chain: list[_Marker] = []
        for index in reversed(range(length)):
            before = [marker for marker in by_index[index] if not chain or marker.end <= chain[-1].start]
            if before:
                chain.append(max(before, key=lambda marker: (marker.has_value, marker.start)))
        best = max(best, chain[::-1], key=len)
    if len(best) < 2 or (2 * len(best) < count and not all(marker.has_value for marker in best)):
        return []
    while True:  # take in further, unscored options that follow on the same line or the next
        limit = line_end(text, line_end(text, best[-1].end) + 1)
        following = [marker for marker in by_index[best[-1].place + 1] if best[-1].end <= marker.start < limit]
        if not following:
            return best
        best.append(following[0])


def _with_leading_word(text: str, chain: list[_Marker]) -> list[_Marker]:
    """Extend each option label to include a word that starts all their lines, such as "Option" in "Option A:"."""
    leads = {text[text.rfind("\n", 0, marker.start) + 1 : marker.start] for marker in chain}
    lead = leads.pop()
    if leads or not re.fullmatch(r"\W*\w+\W*", lead):
        return chain
    return [marker._replace(start=marker.start - len(lead), starts_line=True) for marker in chain]


def _is_inline(chain: Sequence[_Marker]) -> bool:
    return not all(marker.starts_line for marker in chain[1:])


def _value_end(text: str, start: int, item: Item, limit: int | None = None) -> int | None:
    """Return the end offset of the longest document field value that begins at `start` in `text`, or None."""
    for value in item.all_texts:
        if text.startswith(value, start, limit) and is_boundary(text, start + len(value)):
            return start + len(value)
    return None


def _option_spans(text: str, chain: Sequence[_Marker], item: Item, is_template: IsTemplate) -> tuple[list[Span], bool]:
    """Return the span of the option text after each label, and whether the last option's end is certain."""
    limits = [*(marker.start for marker in chain[1:]), len(text)]
    starts = [marker.end for marker in chain]
    segments = [text[start:limit] for start, limit in zip(starts, limits, strict=True)]
    if all(segment.startswith("\n") and segment.strip() for segment in segments):  # labels have lines of their own
        starts = [start + len(one) - len(one.lstrip()) for start, one in zip(starts, segments, strict=True)]

    ends = []
    for start, limit in zip(starts, limits, strict=True):
        is_empty = not text[start : min(limit, line_end(text, start))].strip()
        ends.append(start if is_empty else _value_end(text, start, item, limit))
    if None not in ends:
        spans = [(start, end or start) for start, end in zip(starts, ends, strict=True)]
        gaps = [text[end:limit] for (_, end), limit in zip(spans[:-1], limits, strict=False)]
        rests = [gap.partition("\n")[0] for gap in gaps]
        goes_on_below = len(gaps) > 1 and all(words(gap) and not is_template(gap) for gap in gaps)
        if all(not words(rest) or is_template(rest) for rest in rests) and not goes_on_below:
            return spans, True

    trailing = " \t\r\n,;，；|" if _is_inline(chain) else None
    earlier = [text[start:limit].rstrip(trailing) for start, limit in zip(starts[:-1], limits, strict=False)]
    end, is_delimited = _end_of_last(text, chain, starts[-1], earlier, item, is_template)
    spans = [(start, start + len(option)) for start, option in zip(starts, earlier, strict=False)]
    return [*spans, (starts[-1], starts[-1] + len(text[starts[-1] : end].rstrip()))], is_delimited


def _end_of_last(
    text: str, chain: Sequence[_Marker], start: int, earlier: Sequence[str], item: Item, is_template: IsTemplate
) -> tuple[int, bool]:
    """Find where the last option ends if it matches no document field, and whether that end is certain.

    Args:
        text: The text that shows the options.
        chain: Their labels.
        start: Where the last option's text begins.
        earlier: The texts of the other options.
        item: The item.
        is_template: As for `behind_labels`.
    """
    is_inline = _is_inline(chain)
    line_counts = {option.count("\n") for option in earlier}
    end = line_end(text, start)
    if len(earlier) > 1 and len(line_counts) == 1:
        for _ in range(max(line_counts)):
            end = line_end(text, end + 1)
    field_start, field_end = end, end  # the span of the field that holds the option list
    for value in item.field_texts:
        offset = text.rfind(value, 0, chain[-2].start + len(value))
        if offset >= 0 and offset + len(value) > start:
            field_start, field_end = offset, offset + len(value)
        elif is_inline and len(words(value)) > 1 and (offset := text.find(value, start + 1, end)) > 0:
            end = offset
    end = min(end, field_end)
    if is_inline and _SENTENCE_BREAK.search(text, start, end) and not any(map(_SENTENCE_BREAK.search, earlier)):
        return end, False

    rest = text[end:field_end]
    line = rest.strip().partition("\n")[0]
    if not line or is_template(line) or CUE.match(line) or line.endswith(("?", "？", "؟")):
        return end, True
    has_question_before = bool(words(text[field_start : chain[0].start]))
    return end, line_counts == {0} and (rest.startswith("\n\n") or not has_question_before)
