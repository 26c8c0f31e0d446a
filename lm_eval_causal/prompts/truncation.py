"""From a question's fields to the ids of its prompt, cutting only the body where it is too long."""

from dataclasses import dataclass

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.questions import NO_PROMPT, Question
from lm_eval_causal.prompts.codec import Codec


class TooLong(InputError):
    """A prompt or an answer does not fit. Whoever knows its document adds that to the message."""


@dataclass(frozen=True)
class Prompt:
    question: Question  # after any cut
    text: str
    ids: tuple[int, ...]
    truncated: bool = False


def fit(codec: Codec, question: Question, limit: int | None) -> Prompt:
    """The prompt for `question`, in at most `limit` tokens."""
    name, truncated = next(iter(question.fields)), False
    while True:
        text = codec.render(question)
        ids = codec.baseline_ids if question is NO_PROMPT else codec.encode_prompt(text)
        if limit is None or len(ids) <= limit:
            return Prompt(question, codec.unprotect(text), tuple(ids), truncated)
        body = question.fields[name]
        keep = min(codec.prefix_chars(body, len(ids) - limit), len(body) - 1) if isinstance(body, str) else 0
        if keep <= 0:
            raise TooLong(
                f"The prompt does not fit in {limit} tokens even without its {name}. Raise max_prompt_tokens, "
                "shorten the template or the answers, or use a model with a longer context."
            )
        question, truncated = question.with_fields({name: body[:keep]}), True
