"""What the engine is asked to do: the questions with their pools and prompts, and the answers to score."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from lm_eval_causal.core.options import Decoding, Options
from lm_eval_causal.core.pools import Pools

Fields = Mapping[str, Any]  # all that a document puts into the prompt, body first


@dataclass(frozen=True)
class Plan:
    questions: Mapping[str, Fields]  # by `question_id`
    pools: Pools
    render: Callable[[str, Fields], str]  # a question's id, and its fields (perhaps cut or blank), to its prompt
    options: Options
    decoding: Decoding | None  # None where the answers are given


@dataclass(frozen=True)
class Item:
    id: str
    question: str  # a key of `Plan.questions`
    answer: str | None = None
    repeat: int = 0
    draw: str | int = 0  # tells apart, when sampling, documents that ask the same question


class Cache(Protocol):
    """Finished work of one model's weights. The keys cover all else, and the values are plain JSON."""

    def get(self, key: str, /) -> Any: ...

    def update(self, entries: dict[str, Any], /) -> None: ...


def question_and_context(fields: Fields) -> tuple[str, str | None]:
    """How a record shows the fields: a body that stands beside others is the context."""
    body, *others = (
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        for value in fields.values()
    )
    return ("\n".join(others), body) if others else (body, None)
