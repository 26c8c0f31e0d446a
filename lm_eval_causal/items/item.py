"""An `Item`: a document together with the text that it contributes to its prompt."""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lm_eval_causal.core.questions import Fields
from lm_eval_causal.items import fields
from lm_eval_causal.items.fields import Doc, FieldPaths

PART_BREAK = "\n\ue002\n"  # separates an item's description, its question text and its `gen_prefix`


@dataclass(frozen=True, eq=False)
class Item:
    """One document of a task, with its options and a function that renders its part of the prompt.

    Attributes:
        doc: The document.
        paths: Where its fields are.
        choices: What the task scores for each option: a label or a text. Empty where the task has no options.
        render: Returns the parts of the prompt that depend on a document, joined by PART_BREAK.
    """

    doc: Doc
    paths: FieldPaths
    choices: Sequence[str]
    render: Callable[[Doc], str]

    @cached_property
    def fields(self) -> Fields:
        """The document's values that appear in its prompt, by field name."""
        return fields.read(self.doc, self.paths)

    @cached_property
    def text(self) -> str:
        """The part of the unmodified prompt that comes from this document, without any few-shot examples."""
        return self.render(fields.written(self.doc, {}, {}, shorten=False))  # a copy, which a function may alter

    @cached_property
    def field_texts(self) -> list[str]:
        """The non-empty strings in the document fields that appear in the prompt."""
        return list(texts_in(self.fields))

    @cached_property
    def all_texts(self) -> list[str]:
        """All strings in the document, longest first, plus "None", since a Jinja template renders a null value so."""
        return sorted({*texts_in(self.doc), "None"}, key=len, reverse=True)

    def text_with(self, changes: Fields) -> str | None:
        """Render the item with some field values replaced. Returns None if the task's template fails on them."""
        paths = {name: self.paths[name] for name in changes}
        try:
            return self.render(fields.written(self.doc, paths, changes, shorten=False))
        except Exception:  # a task's own template or function may fail in any way
            return None


def texts_in(value: Any) -> Iterator[str]:
    """Yield each non-empty text and number within a value, stripped."""
    value = unpacked(value)
    if isinstance(value, Mapping | list | tuple):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(inner)
    elif value is not None and (text := str(value).strip()):
        yield text


def unpacked(value: Any) -> Any:
    """Parse a text that holds a printed list or dictionary of texts. Return any other value as it is."""
    if isinstance(value, str) and value.startswith(("['", '["', "{'", '{"', "[{")):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(value)
    return value
