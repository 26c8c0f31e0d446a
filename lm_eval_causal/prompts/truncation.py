"""Fitting a prompt into the model, by cutting only the end of its body."""

from dataclasses import dataclass
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.questions import EARLIER_TURNS, NO_PROMPT, Question, as_text, passages
from lm_eval_causal.prompts.codec import Codec


class TooLong(InputError):
    """A prompt or an answer does not fit. Whoever knows its document adds that to the message."""


@dataclass(frozen=True)
class Prompt:
    question: Question  # after any cut
    text: str
    ids: tuple[int, ...]
    truncated: bool = False


def fit(codec: Codec, question: Question, limit: int | None, preamble: str = "") -> Prompt:
    """The prompt for `question`, in at most `limit` tokens."""
    name, truncated = question.body, False
    while True:
        text = codec.render(question, preamble)
        ids = codec.baseline_ids if question is NO_PROMPT else codec.encode_prompt(text)
        if limit is None or len(ids) <= limit:
            return Prompt(question, codec.vocabulary.unprotect(text), tuple(ids), truncated)
        if (
            question.logged
        ):  # its body cannot be told from its template, so it loses its start, as it did in the harness
            return Prompt(question, codec.vocabulary.unprotect(text), tuple(ids[-limit:]), True)
        body, turns = as_text(question.fields[name]), question.fields.get(EARLIER_TURNS, [])
        if len(as_text(turns)) > len(body):  # a long conversation loses its oldest exchange first
            gone = min(turns.count(None) + 2, len(turns))
            question, truncated = question.with_fields({EARLIER_TURNS: [None] * gone + turns[gone:]}), True
            continue
        keep = min(max(codec.vocabulary.prefix_chars(body, len(ids) - limit), 1), len(body) - 1)
        if keep <= 0 or not isinstance(question.fields[name], str | list):
            raise TooLong(
                f"The prompt does not fit in {limit} tokens even without its {name}. Raise max_prompt_tokens, "
                "shorten the template or the answers, or use a model with a longer context."
            )
        question, truncated = question.with_fields({name: _start_of(question.fields[name], keep)}), True


def _start_of(value: str | list[Any], chars: int) -> Any:
    if isinstance(value, str):
        return value[:chars]
    return [
        None if start >= chars else item if end <= chars else str(item)[: chars - start]
        for item, start, end in passages(value)
    ]
