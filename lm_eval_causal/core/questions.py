"""A question: all that one document puts into a prompt, and how that becomes the prompt's text."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from lm_eval_causal.core.hashing import fingerprint

Fields = Mapping[str, Any]
Messages = list[dict[str, str]]  # turns for a chat template


@dataclass(frozen=True, eq=False)
class Question:
    """`fields` begins with the body: the field that is cut from a prompt that is too long."""

    fields: Fields
    render: Callable[[Fields], str | Messages]

    @cached_property
    def id(self) -> str:
        return fingerprint(*self.fields.values())

    def with_fields(self, changes: Fields) -> Self:
        return replace(self, fields={**self.fields, **changes})

    def blanked(self) -> Self:
        """The same template around empty fields."""
        return self.with_fields(_blank(self.fields))

    def shown(self) -> tuple[str, str | None]:
        """A record's question and context. A body that stands beside other fields is the context."""
        body, *others = map(_as_text, self.fields.values())
        return ("\n".join(others), body) if others else (body, None)


NO_PROMPT = Question({"question": ""}, lambda _: "")  # the paper's baseline


def _blank(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _blank(item) for key, item in value.items()}
    return [_blank(item) for item in value] if isinstance(value, list) else ""


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
