"""Building the "blind" text of a multiple-choice item: its prompt with the options but without the question.

The blind text is the item's options within the task's **template**: the text around the options that is left when the
other fields are emptied, and that the real prompts of a whole sample of items have in common. So it cannot depend on
the item's own question, however the task computes its prompt.
"""

import re
import unicodedata
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

from lm_eval_causal.core.errors import LeftOut
from lm_eval_causal.core.questions import Span
from lm_eval_causal.items import reasons
from lm_eval_causal.items.emptying import Emptied
from lm_eval_causal.items.item import PART_BREAK, Item, texts_in
from lm_eval_causal.items.labels import Listing
from lm_eval_causal.items.options import OptionFinder
from lm_eval_causal.items.roles import Roles
from lm_eval_causal.items.texts import common_prefix, common_text, count, is_subsequence, without_words, words

_LONGEST_CONJUNCTION = 20  # characters, as in "y por lo tanto"
_FIELDS_TO_EMPTY_ALONE = range(2, 5)  # fields are emptied one at a time only if the prompt has this many text fields


@dataclass(frozen=True)
class _Stripped:
    """A multiple-choice item with as many prompt fields emptied as possible without breaking the task's template."""

    real: Emptied
    emptied: Emptied
    stuck: Sequence[str]  # the question fields that cannot be emptied without breaking the prompt


class Blinder:
    """Removes the question, or one field, from a task's prompts. Its methods raise `LeftOut` where they cannot."""

    def __init__(self, finder: OptionFinder, roles: Roles) -> None:
        self.finder = finder
        self.roles = roles
        self._templates: dict[Hashable, list[str]] = {}

    def blind_text(self, real: Emptied) -> str:
        """Build a multiple-choice item's prompt text with its options kept and its question removed."""
        listing = real.listing
        if listing is None and self.finder.may_hide_options(real.item):
            raise LeftOut(reasons.OPTIONS_NOT_FOUND)
        if listing and not listing.is_delimited:
            raise LeftOut(reasons.OPTIONS_NOT_DELIMITED)
        text = self._in_template(real, self.options(real))
        if text.split() == real.text.split():
            raise LeftOut(reasons.NOTHING_TO_REMOVE)
        return text

    def empty_text(self, item: Item) -> str:
        """Build an item's prompt with no question or option texts, for a task whose template fails on empty fields."""
        real = Emptied.nothing(item, self.finder)
        try:
            return self._in_template(real, [""] * len(real.listing.spans if real.listing else ()))
        except LeftOut:
            return PART_BREAK * real.text.count(PART_BREAK)

    def text_without(self, real: Emptied, name: str) -> str:
        """Build the item's prompt text with only the field `name` emptied."""
        if real.listing is None and self.finder.may_hide_options(real.item):
            raise LeftOut(reasons.OPTIONS_NOT_FOUND)
        values = list(texts_in(real.item.fields.get(name)))
        if not values:
            raise LeftOut(reasons.NOTHING_TO_REMOVE)
        emptied = real.without(name)
        is_shown = any(value in real.text for value in values)
        if emptied is None or not (is_shown or is_subsequence(emptied.text, real.text)):  # the field picks the wording
            raise LeftOut(reasons.NOT_REMOVABLE)
        if emptied.text == real.text:
            raise LeftOut(reasons.NOTHING_TO_REMOVE)
        return emptied.text

    def options(self, real: Emptied) -> list[str]:
        """Return an item's option texts, minus any field (such as a question stem) that is repeated in every option."""
        options = real.listing.options if real.listing else []
        changes = {}
        for name, value in real.item.fields.items():
            text = value.strip() if isinstance(value, str) else ""
            if options and all(text != option and count(option, text) for option in options):
                changes[name] = ""
        changed = real.item.text_with(changes) if changes else None
        listing = self.finder.search(real.item, changed) if changed else None
        return listing.options if listing and len(listing.spans) == len(options) and all(listing.options) else options

    @cached_property
    def single_fields(self) -> list[str]:
        """The prompt's text fields that can be emptied one at a time, as an ablation. [] unless it has two to four."""
        sample = [stripped.real for stripped in self._sample]
        names = {
            name: None
            for real in sample
            for name, value in real.item.fields.items()
            if name not in self.roles.options and isinstance(value, str | list) and any(texts_in(value))
        }
        if len(names) not in _FIELDS_TO_EMPTY_ALONE:
            return []
        return [name for name in names if any(self._can_lack(real, name) for real in sample)]

    def _can_lack(self, real: Emptied, name: str) -> bool:
        try:
            self.text_without(real, name)
        except LeftOut:
            return False
        return True

    def _in_template(self, real: Emptied, options: Sequence[str]) -> str:
        shape = self._shape(real)
        template = self._templates.get(shape) or self._template(real, shape)
        own_pieces = _pieces(real)
        pieces = [_shared(piece, own) for piece, own in zip(template, own_pieces, strict=True)]
        replacements = dict(zip(real.listing.spans if real.listing else (), options, strict=True))
        kept = [replacements.get(span, PART_BREAK) for span in _kept_spans(real.text, real.listing)]
        for place, text in enumerate(kept):  # an option keeps the spaces that the data has around it
            if text != PART_BREAK:
                pieces[place] += " " * (_trailing_spaces(own_pieces[place]) - _trailing_spaces(pieces[place]))
                missing = _leading_spaces(own_pieces[place + 1]) - _leading_spaces(pieces[place + 1])
                pieces[place + 1] = " " * missing + pieces[place + 1]
        return "".join(piece + text for piece, text in zip_longest(pieces, kept, fillvalue=""))

    def _template(self, real: Emptied, shape: Hashable) -> list[str]:
        """Infer the fixed template text around the options, from sampled items with this item's labels and layout."""
        peers = [stripped for stripped in self._sample if self._shape(stripped.real) == shape]
        is_sampled = bool(peers)
        peers = peers or [self._strip(real)]
        variants = [pieces for stripped in peers for pieces in self._variants(stripped)]
        template = [common_text(texts) for texts in zip(*variants, strict=True)]
        for stripped in peers:
            template = [_shared(piece, own) for piece, own in zip(template, _pieces(stripped.real), strict=True)]

        # Keep only words found in sampled items of every layout, since items with one layout may share topic words.
        others = [item for item in self.finder.sample if self._conjunction(item) == self._conjunction(real.item)]
        stuck = {name for stripped in peers for name in stripped.stuck} - self._conjunctions
        if len(self.finder.sample) < 2 and not all(_is_number(real.item.fields.get(name)) for name in stuck):
            raise LeftOut(reasons.NOT_REMOVABLE)  # no other item shows which of its words are template
        labels = real.listing.labels if real.listing else ()
        label_words = set(words(" ".join(labels)))
        for place in _places_around_the_list(real):
            own_words = set(words(template[place])) - label_words
            rare = {word for word in own_words if not all(word in other.text for other in others)}
            template[place] = without_words(template[place], rare)
        if is_sampled:
            self._templates[shape] = template
        return template

    def _variants(self, stripped: _Stripped) -> list[list[str]]:
        """Return versions of an item's text around its options, to intersect into the task's template. Words from
        fields that cannot be emptied are deleted, and each numeric one is changed in an extra version.
        """
        fields = stripped.real.item.fields
        versions = [stripped.emptied]
        for name in stripped.stuck:
            if _is_number(fields[name]) and (changed := stripped.emptied.with_value(name, 7 * fields[name] + 1009)):
                versions.append(changed)
        stuck_texts = [
            text for name in stripped.stuck if name not in self._conjunctions for text in texts_in(fields[name])
        ]
        labels = stripped.real.listing.labels if stripped.real.listing else ()
        stuck_words = set(words(" ".join(stuck_texts))) - set(words(" ".join(labels)))
        return [[without_words(piece, stuck_words) for piece in _pieces(version)] for version in versions]

    def _shape(self, real: Emptied) -> Hashable:
        """Return a key that groups items by prompt layout: their option labels, and where the options appear."""
        spans = _kept_spans(real.text, real.listing)
        breaks = tuple(real.text[start:end] == PART_BREAK for start, end in spans)
        labels = tuple(real.listing.labels if real.listing else ())
        return breaks, labels, self._conjunction(real.item)

    def _conjunction(self, item: Item) -> tuple[str, ...]:
        return tuple(str(item.fields.get(name)) for name in sorted(self._conjunctions))

    @cached_property
    def _sample(self) -> list[_Stripped]:
        reals = [Emptied.nothing(item, self.finder) for item in self.finder.sample]
        return [self._strip(real) for real in reals if real.listing is None or real.listing.is_delimited]

    def _strip(self, real: Emptied) -> _Stripped:
        emptied = real
        stuck = []
        for name in real.item.fields:
            if name in self.roles.options and real.holds_only_options(name):
                continue
            shorter = emptied.without(name)
            if shorter and _kept_count(shorter) == _kept_count(real):
                emptied = shorter
            elif any(texts_in(real.item.fields[name])):
                stuck.append(name)
        return _Stripped(real, emptied, stuck)

    @cached_property
    def _conjunctions(self) -> set[str]:
        """The fields that only select the conjunction between question and options, like "because" in COPA.

        An option continues the sentence, and would not be grammatical without that word. So it counts as template.
        """
        if not self._sample or self.finder.has_fixed_choices(self._sample[0].real.item):
            return set()
        first = self._sample[0]
        found = set()
        for name in first.stuck:
            values = [stripped.real.item.fields.get(name) for stripped in self._sample]
            if not all(isinstance(value, str) for value in values) or len(set(values)) != 2:
                continue
            versions = [first.emptied.with_value(name, value) for value in set(values)]
            texts = [version.text.removesuffix(PART_BREAK) for version in versions if version]
            if len(texts) < 2:
                continue
            shared = re.sub(r"\S*\Z", "", common_prefix(*texts))
            if all(_is_conjunction(text.removeprefix(shared)) for text in texts):
                found.add(name)
        return found


def _is_conjunction(text: str) -> bool:
    is_only_letters = all(unicodedata.category(character)[0] in "LMZ" for character in text)
    return is_only_letters and len(text) <= _LONGEST_CONJUNCTION and text == text.lower()


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _leading_spaces(text: str) -> int:
    return len(text) - len(text.lstrip(" "))


def _trailing_spaces(text: str) -> int:
    return len(text) - len(text.rstrip(" "))


def _shared(piece: str, text: str) -> str:
    """Remove from the template fragment `piece` any words that the real prompt fragment `text` does not contain."""
    return piece if is_subsequence(piece, text) else common_text([piece, text])


def _kept_spans(text: str, listing: Listing | None) -> list[Span]:
    """Return the spans to keep when a prompt's question is removed: the options and the `PART_BREAK` separators."""
    breaks = [match.span() for match in re.finditer(PART_BREAK, text)]
    return sorted([*breaks, *(listing.spans if listing else ())])


def _kept_count(version: Emptied) -> int:
    return len(_kept_spans(version.text, version.listing))


def _pieces(version: Emptied) -> list[str]:
    """Split an item's text into the pieces before, between and after its options and `PART_BREAK` separators."""
    edges = [0, *(edge for span in _kept_spans(version.text, version.listing) for edge in span), len(version.text)]
    return [version.text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]


def _places_around_the_list(real: Emptied) -> list[int]:
    """Return the indices of a prompt's text fragments (from `_pieces`) that are not between two options."""
    is_option = [False, *(real.text[start:end] != PART_BREAK for start, end in _kept_spans(real.text, real.listing))]
    return [place for place, follows in enumerate(is_option) if not (follows and any(is_option[place + 1 : place + 2]))]
