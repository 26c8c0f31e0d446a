"""A `Question`: the values that one document puts into a prompt, the role of each, and how they are rendered."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from lm_eval_causal.core.hashing import fingerprint

Fields = Mapping[str, Any]  # texts, numbers, or flat lists of them, in which None is an item that was removed
Ids = tuple[int, ...]  # tokens
Span = tuple[int, int]  # a start and an end, in characters
Messages = list[dict[str, str]]  # turns for a chat template
Render = Callable[[Fields], str | Messages]

SEPARATOR = "\n\n"  # between the items of a list, wherever it is shown as one text
EARLIER_TURNS = "earlier turns"  # the field for a chat's history: hidden in records, kept in the baseline prompt


@dataclass(frozen=True, eq=False)
class Question:
    """A document's prompt fields and the template that renders them. Metrics build modified prompts by editing fields.

    Attributes:
        fields: The document's values that reach the prompt, by name.
        render: Builds the prompt from those, or from changed ones.
        body: The field that is cut from a prompt that is too long.
        context: The field with the passages, which the metric `qaci_context` removes by setting it to None.
        options: The fields that hold a multiple-choice question's options.
        logged: Whether its one field is a whole prompt, special tokens included.
        foreign_template: Whether it was rendered for some model, which may not be this one.
        cut_from_start: Whether a prompt that is too long loses its first tokens instead, as it does in the harness.
        turn_roles: Who speaks in each item of the field EARLIER_TURNS.
        render_option: Where each option is a prompt of its own, as in WinoGrande: the `render` of each.
        tags: The fields that only describe the question, such as its subject. A record does not show them.
        wording: Where the prompt computes the question from the fields: returns the question as it is rendered.
    """

    fields: Fields
    render: Render
    body: str = "question"
    context: str | None = None
    options: tuple[str, ...] = ()
    logged: bool = False
    foreign_template: bool = False
    cut_from_start: bool = False
    turn_roles: tuple[str, ...] = ()
    render_option: Callable[[int], Render] | None = None
    tags: Collection[str] = ()
    wording: Callable[[], str] | None = None

    @cached_property
    def id(self) -> str:
        """A hash of the field values, so documents that ask the same question have the same id."""
        return fingerprint(*self.fields.values())

    def with_fields(self, changes: Fields) -> Self:
        """Return a copy of the question with some field values replaced."""
        return replace(self, fields={**self.fields, **changes})

    def blanked(self, names: Sequence[str] | None = None) -> Self:
        """Return a copy with all fields emptied, or only those in `names`. A list keeps its length."""
        empty: dict[str, Any] = {}
        for name in self._own_fields if names is None else names:
            value = self.fields[name]
            empty[name] = [""] * len(value) if isinstance(value, list) else ""
        return self.with_fields(empty)

    def for_option(self, index: int) -> Self:
        """Return the question as rendered before option `index`. It varies by option only in tasks like WinoGrande."""
        return replace(self, render=self.render_option(index)) if self.render_option else self

    def shown(self) -> tuple[str, str | None]:
        """Return the (question, context) texts to log. With no context field, the first of several fields is used."""
        hidden = {*self.options, *self.tags}
        texts = {name: value for name, value in self._own_fields.items() if name not in hidden}
        texts = {name: "" if value is None else as_text(value) for name, value in texts.items()}
        first = texts.pop(self.main_field, "")
        rest = "\n".join(text for name, text in texts.items() if self.fields[name] is not None)
        if self.wording and not self.context:
            wording = self.wording()
            has_passage = texts and isinstance(self.fields[self.main_field], str) and first and first in wording
            return (wording.replace(first, "", 1).strip(), first) if has_passage else (wording, None)
        if self.context or (rest.strip() and self.fields[self.main_field] is not None):
            return rest, first
        return first or rest, None

    @property
    def main_field(self) -> str:
        """The name of the field to search for the answer's sources: the context field, or else the first field."""
        return self.context or next(iter(self._own_fields))

    @property
    def has_context(self) -> bool:
        """Whether the question has a context. A list of passages counts even if empty, but blank text does not."""
        if self.context is None:
            return False
        value = self.fields[self.context]
        return isinstance(value, list) or bool(as_text(value or "").strip())

    @property
    def retrieved_nothing(self) -> bool:
        """Whether the context is a list of passages with no text (retrieval failed), so it supports no answer."""
        return self.has_context and not as_text(self.fields[self.main_field]).strip()

    @property
    def _own_fields(self) -> Fields:
        return {name: value for name, value in self.fields.items() if name != EARLIER_TURNS}


NO_PROMPT = Question({"question": ""}, lambda _: "")  # the baseline in the original paper: an empty prompt


def as_text(value: Any) -> str:
    """Convert a field's value to a string, joining a list's items with blank lines."""
    if isinstance(value, list):
        return SEPARATOR.join(as_text(item) for item in value if item is not None)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def passages(items: Sequence[Any]) -> Iterator[tuple[Any, int, int]]:
    """Yield each item of a list, with its start and end offsets in `as_text(items)`."""
    start = 0
    for item in items:
        if item is None:
            yield item, start, start
            continue
        end = start + len(as_text(item))
        yield item, start, end
        start = end + len(SEPARATOR)
