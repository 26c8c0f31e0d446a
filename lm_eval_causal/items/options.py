"""Locates the answer options in an item's rendered prompt, whichever way the data set stores them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from operator import eq
from typing import Any

from lm_eval_causal.core.questions import Span
from lm_eval_causal.items.item import Item, texts_in, unpacked
from lm_eval_causal.items.labels import Listing, bare_labels, behind_labels, is_sequence
from lm_eval_causal.items.texts import count, occurrences, words

_FIRST_LABELS = "1A①ΑАa0"  # the first labels of the sequences to try if a prompt does not use the scored labels
_LABEL = r"[(\[（]?(?:\w|\d{1,3}|[ivxIVX]{2,4}) ?[.):：．、）\]]|[-*•①-⑳]"
_LABEL_AT_END = re.compile(rf"(?<!\S)({_LABEL})[ \t]*\Z")
_LABEL_AT_START = re.compile(rf"({_LABEL}) *")
_LINKS = (re.compile(r"[^\w\n]{1,4}"), re.compile(r" \w{1,6}[^\w\n]{1,3}"))  # from a label to its option: " " or " is "
_LONGEST_SEPARATOR = 12  # characters between two options in a sentence, such as ", or "
_USUAL_SHARE = 0.8  # an uncertain option list counts only if this share of the task's documents shows a list


class OptionFinder:
    """Finds the options in the prompts of one task.

    Args:
        sample: Some of the task's items. They show which text is boilerplate, and whether prompts list options at all.
        named: The fields that hold the options, where the user has named them.
    """

    def __init__(self, sample: Sequence[Item], named: Collection[str] = ()) -> None:
        self.sample = sample
        self._named = named
        self._choices = Counter(tuple(item.choices) for item in sample)
        found = sum(self.search(item, item.text) is not None for item in sample)
        self._usually_lists = found >= _USUAL_SHARE * len(sample)

    def find(self, item: Item) -> Listing | None:
        """Locate the options in an item's unmodified prompt. Returns None if the prompt does not list them."""
        listing = self.search(item, item.text)
        return listing if listing and (listing.is_certain or self._usually_lists) else None

    def search(self, item: Item, text: str) -> Listing | None:
        """Search `text`, an item's original or edited prompt, for a likely list of its options. None if not found."""
        labels = bare_labels(item.choices)
        if self._named:
            named = {name: value for name, value in item.fields.items() if name in self._named}
            listing = behind_labels(text, labels, item, self.is_template) if is_sequence(labels) else None
            if listing and all(value in listing.whole for value in texts_in(named)):
                return replace(listing, is_certain=True)
            return _of_values(text, list(texts_in(named)), len(labels))
        if not labels:
            return behind_labels(text, ["A", "B"], item, self.is_template)
        are_short = all(len(label) == 1 for label in labels)
        may_be_labels = all(labels) and (are_short or is_sequence(labels) or self.has_fixed_choices(item))
        listing = behind_labels(text, labels, item, self.is_template) if may_be_labels else None
        listing = listing or self._of_scored_texts(item, text)
        if listing or not may_be_labels:
            return listing
        return self._behind_other_labels(item, text, labels) or _named_by_labels(item, text, labels)

    def is_template(self, text: str) -> bool:
        """Whether `text` is boilerplate, meaning that it appears in the prompt of every sampled item."""
        return len(self.sample) > 1 and all(text in item.text for item in self.sample)

    def is_shared_value(self, text: str) -> bool:
        """Whether `text` occurs in a document field of every sampled item, as a shared instruction would."""
        return len(self.sample) > 1 and all(any(text in value for value in one.field_texts) for one in self.sample)

    def has_fixed_choices(self, item: Item) -> bool:
        """Whether many of the task's items have this item's `doc_to_choice` values, as with A-D or "yes" and "no"."""
        alike = sum(times for choices, times in self._choices.items() if all(map(eq, choices, item.choices)))
        return alike > max(1, len(self.sample) / 4)

    def may_hide_options(self, item: Item) -> bool:
        """Whether an item's prompt may list its options even though the search for them found none."""
        if self._usually_lists:
            shown = [choice for choice in item.choices if count(item.text, choice.strip())]
            return self.has_fixed_choices(item) or len(shown) > 1
        labels = bare_labels(item.choices)
        if labels == ["0", "1"]:  # they may stand for no and yes, or for the two items of a list
            return any(isinstance(value, list) and len(value) == 2 for value in item.fields.values())
        are_letters = is_sequence(labels) and not labels[0].isdecimal()
        if not are_letters or not (self.has_fixed_choices(item) or len(self.sample) < 2):
            return False
        # The task scores bare letters, so suspect an option list if the fields hold enough texts, separators or labels.
        separators = [value.count(mark) for value in item.field_texts for mark in "\n,;/|，；、"]
        named = sum(any(count(value, label) for value in item.field_texts) for label in labels)
        return len(item.field_texts) > len(labels) or max(separators, default=0) >= len(labels) - 1 or named > 1

    def _of_scored_texts(self, item: Item, text: str) -> Listing | None:
        """Find a list of the scored option texts in the prompt. Scattered mentions in a passage do not count."""
        lowered = _lower(text)
        forms = {index: form for index in range(len(item.choices)) if (form := _shown_form(item, index, lowered))}
        if len(forms) < 2:
            return None
        has_all = len(forms) == sum(bool(choice.strip()) for choice in item.choices)
        are_values = {_lower(value) for value in item.field_texts}.issuperset(forms.values())
        lists = [set(map(_lower, texts_in(value))) for value in item.fields.values() if isinstance(value, list)]
        are_in_one_list = any(texts.issuperset(forms.values()) for texts in lists)
        is_fixed = self.has_fixed_choices(item)
        for listing in _arrangements(text, forms):
            gaps = [text[end:start] for (_, end), (start, _) in pairwise(listing.spans)]
            is_compact = all(len(gap) <= _LONGEST_SEPARATOR and len(words(gap)) <= 2 for gap in gaps)
            has_own_lines = has_all and all("\n" in gap and not words(gap) for gap in gaps)
            if has_own_lines or (is_compact and all(listing.labels)):
                return replace(listing, is_certain=not is_fixed)
            continues_a_series = len(set(gaps)) == 1 and gaps[0].strip() and text[: listing.start].endswith(gaps[0])
            is_in_a_sentence = is_compact and not continues_a_series
            is_offered = is_in_a_sentence and (not is_fixed or self.is_template(listing.whole))
            if (has_all and (are_values or is_offered)) or (are_in_one_list and is_compact):
                return replace(listing, is_certain=False)
        return None

    def _behind_other_labels(self, item: Item, text: str, labels: Sequence[str]) -> Listing | None:
        """Find options listed with labels other than those scored (1-4 for A-D) or with none, matching by position."""
        is_position = is_sequence(labels) or (all(len(label) == 1 for label in labels) and len(labels) > 2)
        if not is_position or list(labels) == ["0", "1"]:  # those mostly stand for no and yes
            return None
        for first in _FIRST_LABELS:
            others = [str(int(first) + n) if first.isdecimal() else chr(ord(first) + n) for n in range(len(labels))]
            listing = behind_labels(text, others, item, self.is_template)
            if listing and len(listing.spans) == len(labels):
                return replace(listing, is_certain=False)
        for values in _groups_of_values(item):
            if len(values) == len(labels) and (listing := _of_values(text, values, len(labels))):
                return replace(listing, is_certain=False)
        return None


def option_texts(item: Item, listing: Listing | None) -> list[str]:
    """Return each option's text: what the prompt lists after its label, or else its `doc_to_choice` string."""
    texts = list(item.choices)
    if listing:
        for index, option in zip(listing.choices, listing.options, strict=True):
            if index is not None and index < len(texts):
                texts[index] = option
    return texts


def _lower(text: str) -> str:
    """Lowercase a text without changing any character's offset."""
    lowered = text.lower()
    return lowered if len(lowered) == len(text) else "".join(character.lower()[0] for character in text)


def _shown_form(item: Item, index: int, lowered: str) -> str | None:
    """Return option `index` as the prompt shows it: whole, without its label or full stop, or as a field within it."""
    choice = _lower(item.choices[index].strip())
    label = _LABEL_AT_START.match(choice)
    for form in (choice, choice.rstrip(".。"), choice[label.end() :] if label and label[0].endswith(" ") else ""):
        if count(lowered, form):
            return form
    values = [value for value in map(_lower, item.field_texts) if value in choice]
    for value in sorted(values, key=len, reverse=True):
        others = (_lower(other) for place, other in enumerate(item.choices) if place != index)
        if count(choice, value) and count(lowered, value) and not all(count(other, value) for other in others):
            return value
    return None


def _arrangements(text: str, forms: Mapping[int, str]) -> Iterator[Listing]:
    """Yield candidate option lists with all the texts in `forms`: first after labels or line starts, then anywhere."""
    lowered = _lower(text)
    anywhere = {}
    for index, form in forms.items():
        spans = list(occurrences(lowered, form))
        anywhere[index] = [span for span in spans if not _is_a_label(text, span)] or spans
    leading = {index: [span for span in spans if _is_led(text, span[0])] for index, spans in anywhere.items()}
    for places in (leading, anywhere):
        if not all(places.values()):
            continue
        by_position = sorted(places, key=lambda index: places[index][-1])
        for order in (list(places), by_position):
            if spans := _closest_in_order([places[index] for index in order]):
                labels = [_label_before(text, start) for start, _ in spans]
                labels = labels if all(labels) else [""] * len(spans)
                start = text.rfind(labels[0], 0, spans[0][0]) if labels[0] else spans[0][0]
                yield Listing(text, start, spans, labels, choices=[None] * len(spans))


def _closest_in_order(places: Sequence[Sequence[Span]]) -> list[Span]:
    """Pick one occurrence of each option, in order: as late in the text as possible, and then as close together."""
    first = None
    for spans in reversed(places):
        first = max((span for span in spans if first is None or span[1] <= first[0]), default=None)
        if first is None:
            return []
    picked = [first] if first else []
    for spans in places[1:]:
        picked.append(min(span for span in spans if span[0] >= picked[-1][1]))
    return picked


def _label_before(text: str, start: int) -> str:
    match = _LABEL_AT_END.search(text, max(start - _LONGEST_SEPARATOR, 0), start)
    return match[1] if match else ""


def _is_led(text: str, start: int) -> bool:
    return start == 0 or text[start - 1] == "\n" or bool(_label_before(text, start))


def _is_a_label(text: str, span: Span) -> bool:
    """Whether an occurrence of an option's text, such as "2", is really another option's label, as in "2. Paris"."""
    label = _LABEL_AT_START.match(text, span[0])
    return bool(label) and text[span[0] - 1 : span[0]] in "\n" and text[span[1] : span[1] + 1] in tuple(".):")


def _of_values(text: str, values: Sequence[str], choice_count: int) -> Listing | None:
    """Locate the option texts `values` in a prompt, and match them to the task's choices in order of appearance."""
    lowered = _lower(text)
    forms = dict(enumerate(map(_lower, values)))
    if not forms or not all(count(lowered, form) for form in forms.values()):
        return None
    listing = next(_arrangements(text, forms), None)
    return replace(listing, choices=range(choice_count)) if listing and len(values) == choice_count else listing


def _named_by_labels(item: Item, text: str, labels: Sequence[str]) -> Listing | None:
    """Find options that a sentence introduces by their labels, as in "the first is X and the second is Y"."""
    lowered = _lower(text)
    values = sorted(item.field_texts, key=len, reverse=True)
    spans: list[Span] = []
    start = len(text)
    for label in reversed(labels):
        found = []
        for label_start, label_end in occurrences(lowered[:start], _lower(label)):
            for link in (pattern.match(text, label_end) for pattern in _LINKS):
                value = next((one for one in values if link and text.startswith(one, link.end(), start)), None)
                if link and value:
                    found.append((label_start, (link.end(), link.end() + len(value))))
                    break
        if not found:
            return None
        start, span = found[-1]
        spans.insert(0, span)
    return Listing(text, start, spans, labels, range(len(labels)), is_certain=False) if len(spans) > 1 else None


def _groups_of_values(item: Item) -> Iterator[list[str]]:
    """Yield candidate option sets: each list in the document, and similarly named columns such as `opa` to `opd`."""
    yield from _lists_in(item.doc)
    columns: dict[str, list[str]] = defaultdict(list)
    for name, value in item.fields.items():
        if not isinstance(value, list):
            columns[re.sub(r"\d+$|.$", "", name)] += texts_in(value)
    yield from columns.values()


def _lists_in(value: Any) -> Iterator[list[str]]:
    value = unpacked(value)
    if isinstance(value, list):
        yield list(texts_in(value))
    elif isinstance(value, Mapping):
        for inner in value.values():
            yield from _lists_in(inner)
