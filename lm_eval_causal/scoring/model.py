"""Defines `LanguageModel`: an inference back end with its tokenizer, which is all that scoring needs of a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from lm_eval_causal.backends.base import Backend, ScoreRequest
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.examples import TextQuery
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.prompts.codec import Codec


@dataclass(frozen=True)
class LanguageModel:
    """An inference back end with its tokenizer. It caches tokenizer data, so make a new one if either changes.

    Attributes:
        backend: What runs the model.
        tokenizer: Any of transformers' tokenizers, or a Processor that holds one.
        chat_template_args: Variables for the chat template, unless a job has its own.
        add_bos_token: As in the harness. False keeps the tokenizer from adding its BOS to a prompt.
        prefix_token_id: As in the harness: the token that stands for no prompt.
        thinking_requested: Whether the user named a token that ends thinking, and so expects the model to think.
        weights: The back end's fingerprint, to record with each run. It is not needed where a commit names the weights.
        encode_text_query: The harness's own way to tokenise and cut a request.
        request_tokens: The most tokens of a prompt and an option together that `encode_text_query` leaves.
        verbatim: As in `Codec`.
        truncation: As in `Codec`.
    """

    backend: Backend
    tokenizer: Any
    chat_template_args: Mapping[str, Any] | None = None
    add_bos_token: bool | None = None
    prefix_token_id: int | None = None
    thinking_requested: bool = False
    weights: str | None = None
    encode_text_query: Callable[[TextQuery], ScoreRequest] | None = None
    request_tokens: int | None = None
    verbatim: bool = False
    truncation: bool = False
    _codecs: dict[str, Codec] = field(default_factory=dict, init=False, repr=False)

    def encode_option(self, query: TextQuery) -> ScoreRequest:
        """Tokenise a prompt and an option. Harness models truncate as the harness does; other models never truncate."""
        if self.encode_text_query:
            return self.encode_text_query(query)
        codec = self.codec(None, thinking_off_by_default=False)
        prompt = tuple(codec.encode_prompt(query.prompt.rstrip()))
        whole = tuple(codec.encode_prompt(query.prompt + query.continuation))
        limit = codec.info.description.context_length
        if limit and len(whole) > limit:
            raise InputError(
                f"An item takes {len(whole):,} tokens, and the model takes {limit:,}: {query.prompt[:60]!r}."
            )
        return ScoreRequest(prompt, whole[len(prompt) :])

    def codec(self, chat_template_args: Mapping[str, Any] | None = None, thinking_off_by_default: bool = True) -> Codec:
        """Return the cached `Codec` that turns questions into token ids, for a job's chat template settings."""
        key = fingerprint(chat_template_args, thinking_off_by_default)
        if key not in self._codecs:
            info = self.backend.info
            if self.weights and not info.description.commit:
                info = replace(info, description=replace(info.description, fingerprint=self.weights))
            self._codecs[key] = Codec(
                self.tokenizer,
                info,
                chat_template_args or self.chat_template_args,
                self.add_bos_token,
                self.prefix_token_id,
                thinking_off_by_default and not self.thinking_requested,
                self.verbatim,
                self.truncation,
            )
        return self._codecs[key]
