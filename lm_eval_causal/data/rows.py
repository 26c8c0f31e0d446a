"""`Row`: one question to score, with its answer and context, whether read from a file or from Python lists."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from typing import Any

from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.questions import Span, as_text, passages

Turns = tuple[tuple[str, str], ...]  # (role, content)


@dataclass(frozen=True)
class Logged:
    """The prompt and response that the harness logged for a row."""

    prompt: str
    response: str
    stock: bool  # whether a stock harness task logged it, which records only the whole prompt


@dataclass(frozen=True)
class Row:
    """One question to score. `answer` is None if the file has no answer column, and "" if its cell is empty."""

    id: str
    question: str
    context: str | None
    answer: str | None
    references: tuple[str, ...] = ()
    system: str | None = None
    ratings: dict[str, float | None] = field(default_factory=dict)
    turns: Turns | None = None  # a conversation's turns before the question
    logged: Logged | None = None
    passages: tuple[Span, ...] | None = None  # each passage's span, if the context was a list
    context_is_system: bool | None = None  # whether the context is a conversation's system prompt


def context_fields(context: str | list[str] | None) -> dict[str, Any]:
    """Build a row's `context` and `passages` fields from a text, a list of passages, or None.

    A blank text is a missing context. A list without any text is an empty retrieval: a context that supports nothing.
    A blank passage among others keeps its place, so that `top_source` indexes the user's list.
    """
    if not isinstance(context, list):
        return {"context": context if context and context.strip() else None}
    if not as_text(context).strip():
        return {"context": "", "passages": ()}
    if len(context) == 1 and "\n" not in context[0]:  # a single one-line passage is the same as a plain text
        return {"context": context[0]}
    return {"context": as_text(context), "passages": tuple((start, end) for _, start, end in passages(context))}


def rows_fingerprint(rows: Sequence[Row]) -> str:
    """Hash the input rows, to detect changed data when a run resumes.
    Fields after the first seven are skipped if None, so that hashes stored before those fields existed still match.
    """
    return fingerprint(
        [(*values[:7], *(one for one in values[7:] if one is not None)) for values in map(astuple, rows)]
    )
