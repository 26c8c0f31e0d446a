"""From a question's fields to the ids of its prompt, cutting only the body where it is too long."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.plan import Fields
from lm_eval_causal.prompts.codec import Codec


@dataclass(frozen=True)
class Prompt:
    text: str
    ids: list[int]
    truncated: bool = False


def blank(value: Any) -> Any:
    """The same shape, with no content."""
    if isinstance(value, Mapping):
        return {key: blank(item) for key, item in value.items()}
    return [blank(item) for item in value] if isinstance(value, list) else ""


def fit(codec: Codec, render: Callable[[Fields], str], fields: Fields, limit: int | None, where: str) -> Prompt:
    """The prompt for `fields`, in at most `limit` tokens."""
    fields, truncated = codec.protect(dict(fields)), False
    name = next(iter(fields))
    while True:
        text = render(fields)
        ids = codec.encode_prompt(text)
        if limit is None or len(ids) <= limit:
            return Prompt(codec.unprotect(text), ids, truncated)
        body = fields[name]
        keep = min(codec.prefix_chars(body, len(ids) - limit), len(body) - 1) if isinstance(body, str) else 0
        if keep <= 0:
            raise InputError(
                f"The prompt of {where} does not fit in {limit} tokens even without its {name}. Raise "
                "max_prompt_tokens, shorten the template or the answers, or use a model with a longer context."
            )
        fields[name], truncated = body[:keep], True


def chat_turn(tokenizer: Any, text: str) -> str:
    """`text` as a user's message, with the opening of the assistant's."""
    message = {"role": "user", "content": text}
    return tokenizer.apply_chat_template([message], tokenize=False, add_generation_prompt=True)


def context_length(model: Any, tokenizer: Any) -> int | None:
    """The most tokens that the model was made for, by the harness's rule; None where nothing says."""
    config = model.config.get_text_config()
    for name in ("n_positions", "max_position_embeddings", "n_ctx", "max_seq_len"):
        if (length := getattr(config, name, None)) and length > 0:
            return int(length)
    length = getattr(tokenizer, "model_max_length", None)
    return int(length) if length and length < 1e9 else None
