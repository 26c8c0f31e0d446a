"""Empties a multiple-choice item's prompt fields, checking that the rendered prompt still lists its options."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lm_eval_causal.core.questions import Fields
from lm_eval_causal.items.item import Item, texts_in
from lm_eval_causal.items.labels import CUE, Listing
from lm_eval_causal.items.options import OptionFinder
from lm_eval_causal.items.texts import words

_FILLER = "\ue003"  # stands in for an empty text where a task fails on one, and is deleted from the rendered text


@dataclass(frozen=True)
class Emptied:
    """A multiple-choice item with some prompt fields emptied, whose rendered text still has all its options."""

    item: Item
    finder: OptionFinder
    listing: Listing | None  # where `text` shows the options
    text: str
    changes: Fields

    @classmethod
    def nothing(cls, item: Item, finder: OptionFinder) -> "Emptied":
        """Wrap an item with none of its fields emptied yet."""
        return cls(item, finder, finder.find(item), item.text, {})

    def without(self, name: str) -> "Emptied | None":
        """Return a copy with the field `name` also emptied, except for any options in it. None if impossible."""
        attempts = (self.with_value(name, value) for value in self._empty_values(self.item.fields[name]))
        return next(filter(None, attempts), None)

    def with_value(self, name: str, value: Any) -> "Emptied | None":
        """Return a copy with field `name` set to `value`. None if the prompt fails to render, or its options change."""
        changes = {**self.changes, name: value}
        text = self.item.text_with(changes)
        if text is None:
            return None
        text = text.replace(_FILLER, "")
        if self.listing is None:
            return Emptied(self.item, self.finder, None, text, changes)
        listing = self.finder.search(self.item, text)
        if listing is None or (listing.labels, listing.options) != (self.listing.labels, self.listing.options):
            return None
        return Emptied(self.item, self.finder, listing, text, changes)

    def holds_only_options(self, name: str) -> bool:
        """Whether a field holds only options: all its words are in the option list, and emptying it breaks the list."""
        value = self.item.fields[name]
        if self.listing is None:
            return False
        if not set(words(" ".join(texts_in(value)).casefold())) <= set(words(self.listing.whole.casefold())):
            return False
        if not isinstance(value, str | list) and str(value) not in self.listing.options:
            return False
        return (
            self.with_value(name, _filled(value, "")) is None and self.with_value(name, _filled(value, _FILLER)) is None
        )

    def _empty_values(self, value: Any) -> Iterator[Any]:
        yield _filled(value, "")
        yield _filled(value, _FILLER)
        if self.listing is None:
            return
        whole = self.listing.whole
        if isinstance(value, list):
            if not all(text in whole for text in texts_in(value)):
                yield [one if one is None or str(one).strip() in whole else "" for one in value]
        elif isinstance(value, str) and whole in value:
            before, _, after = value.rpartition(whole)
            spacing = before[len(before.rstrip()) :]
            kept_before = _cues(before.rstrip())
            yield kept_before + spacing + whole + _cues(after)


def _filled(value: Any, text: str) -> Any:
    return [text] * len(value) if isinstance(value, list) else text


def _cues(text: str) -> str:
    """Reduce each line of `text` to its leading label, such as "Question: ", or to nothing if it has none."""
    return "\n".join(cue[0] if (cue := CUE.match(line)) else "" for line in text.split("\n"))
