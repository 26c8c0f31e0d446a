"""One row of a user's data, wherever it came from."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

from lm_eval_causal.core.hashing import fingerprint

Turns = tuple[tuple[str, str], ...]  # (role, content)


@dataclass(frozen=True)
class Logged:
    """What a model saw and wrote, from the harness's samples."""

    prompt: str
    response: str
    stock: bool  # a stock task logs nothing but the whole prompt


@dataclass(frozen=True)
class Row:
    """`answer` is None when the file has no answer column, and "" when its cell is empty."""

    id: str
    question: str
    context: str | None
    answer: str | None
    references: tuple[str, ...]
    system: str | None
    ratings: dict[str, float | None]
    turns: Turns | None = None  # in a conversation, those before the question; its system prompt is the context
    logged: Logged | None = None


def rows_fingerprint(rows: Sequence[Row]) -> str:
    """A row that uses only the first seven fields hashes as it did in format 1, so that those runs resume."""
    return fingerprint(
        [(*values[:7], *(one for one in values[7:] if one is not None)) for values in map(astuple, rows)]
    )
