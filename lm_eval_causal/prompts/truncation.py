"""Fits a prompt into the context window: drops the oldest chat turns first, then cuts the end of the passage."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.questions import EARLIER_TURNS, NO_PROMPT, Question, as_text, passages
from lm_eval_causal.prompts.codec import Codec


class TooLong(InputError):
    """A prompt or an answer does not fit in the context. The caller adds the document's name to the message."""


@dataclass(frozen=True)
class Prompt:
    """A question as the model reads it.

    Attributes:
        question: The question, after any cut.
        text: Its rendered prompt.
        ids: The prompt's token ids.
        truncated: Whether anything was cut or left out to make it fit.
    """

    question: Question
    text: str
    ids: tuple[int, ...]
    truncated: bool = False


def fit(codec: Codec, question: Question, limit: int | None) -> Prompt:
    """Build a question's prompt, truncated if necessary. The template and the system prompt are never cut.

    Args:
        codec: Renders and encodes prompts for the model.
        question: The question, whose `body` names the field that may be cut.
        limit: The most tokens that the prompt may have, or None for no limit.
    """
    prompt = _encode(codec, question)
    if limit is None or len(prompt.ids) <= limit:
        return prompt
    if question.cut_from_start or question.logged:  # a logged prompt's main text and template cannot be told apart
        return replace(prompt, ids=prompt.ids[-limit:], truncated=True)

    if question.turn_roles:
        prompt = _encode(codec, _with_exchanges_that_fit(codec, question, limit))
    while len(prompt.ids) > limit:  # tokens may merge differently at the cut, so one cut is not always enough
        shorter = _with_shorter_body(codec, prompt.question, len(prompt.ids) - limit, limit)
        prompt = _encode(codec, shorter)
    return replace(prompt, truncated=True)


def _encode(codec: Codec, question: Question) -> Prompt:
    text = codec.render(question)
    ids = codec.baseline_ids if question is NO_PROMPT else codec.encode_prompt(text)
    is_cut = codec.tokenizer_limit is not None and len(ids) > codec.tokenizer_limit
    if is_cut:
        ids = codec.encode_cut_prompt(text)
    return Prompt(question, codec.vocabulary.unprotect(text), tuple(ids), truncated=is_cut)


def _with_exchanges_that_fit(codec: Codec, question: Question, limit: int) -> Question:
    """Keep as many of the conversation's latest exchanges as fit, which may be none. They are found by bisection."""
    roles = question.turn_roles
    starts = [index for index in range(1, len(roles)) if roles[index] == "user" and roles[index - 1] != "user"]

    def fits(first_kept: int) -> bool:
        return len(_encode(codec, _without_turns_before(question, first_kept)).ids) <= limit

    first_that_fits = bisect_left(starts, True, key=fits)
    first_kept = starts[first_that_fits] if first_that_fits < len(starts) else len(roles)
    return _without_turns_before(question, first_kept)


def _without_turns_before(question: Question, first_kept: int) -> Question:
    """Drop the conversation's turns before the one at `first_kept`, apart from the system prompt."""
    turns = list(question.fields[EARLIER_TURNS])
    in_system_prompt = True
    for index, role in enumerate(question.turn_roles[:first_kept]):
        in_system_prompt = in_system_prompt and role == "system"
        if not in_system_prompt:
            turns[index] = None
    return question.with_fields({EARLIER_TURNS: turns})


def _with_shorter_body(codec: Codec, question: Question, excess_tokens: int, limit: int) -> Question:
    """Cut `excess_tokens` off the question's main text, such as its passage. It always shrinks, but never to empty."""
    value = question.fields[question.body]
    body = as_text(value)
    if len(body) <= 1 or not isinstance(value, str | list):
        raise TooLong(
            f"The prompt does not fit in {limit} tokens even without its {question.body}. Raise max_prompt_tokens, "
            "shorten the template, the system prompt or the answers, or use a model with a longer context."
        )
    kept_chars = codec.vocabulary.prefix_chars(body, excess_tokens)
    kept_chars = min(max(kept_chars, 1), len(body) - 1)
    return question.with_fields({question.body: _first_chars(value, kept_chars)})


def _first_chars(value: str | list[Any], chars: int) -> str | list[Any]:
    """Keep the first `chars` characters of a text, or of a list of passages. Passages past the cut become None."""
    if isinstance(value, str):
        return value[:chars]
    kept: list[Any] = []
    for item, start, end in passages(value):
        if start >= chars:
            kept.append(None)
        elif end <= chars:
            kept.append(item)
        else:
            kept.append(str(item)[: chars - start])
    return kept
