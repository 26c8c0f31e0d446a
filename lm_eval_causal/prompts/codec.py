"""Turns a question into its prompt's token ids, as the harness's stock `hf` model does."""

import re
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from lm_eval_causal.core.description import ModelDescription, ModelInfo
from lm_eval_causal.core.errors import InputError, ModelError
from lm_eval_causal.core.questions import Question
from lm_eval_causal.prompts.chat import ChatTemplate, EncodedText
from lm_eval_causal.prompts.vocabulary import Vocabulary, map_texts
from lm_eval_causal.text.thinking import KNOWN_MARKERS, Markers, opened_at_end

TURN_MARKER = re.compile(r"<[|｜][\w▁]+[|｜]>|\[/?INST\]|<(?:start|end)_of_turn>")


class Codec:
    """A model's tokenizer, with the settings that shape its prompts.

    Args:
        tokenizer: Any of transformers' tokenizers, or a Processor that holds one.
        info: What the back end says about the model.
        chat_template_args: The user's arguments for the chat template, such as `enable_thinking`.
        add_bos_token: As in the harness. False keeps the tokenizer from adding its BOS to a decoder's prompt.
        prefix_token_id: As in the harness: the token that a decoder starts from when there is no prompt.
        thinking_off_by_default: Turn thinking off, where the chat template has a switch for it and
            `chat_template_args` make no choice. Naming a `think_end_token` asks for thinking, so pass False then.
            A given answer that has thinking is scored with thinking on in either case.
        verbatim: Build prompts exactly as the harness does: a control token's name in a document becomes that token,
            and a chat template prints today's date.
        truncation: As in the harness. True lets the tokenizer cut a prompt to its `model_max_length`.
    """

    def __init__(
        self,
        tokenizer: Any,
        info: ModelInfo,
        chat_template_args: Mapping[str, Any] | None = None,
        add_bos_token: bool | None = None,
        prefix_token_id: int | None = None,
        thinking_off_by_default: bool = False,
        verbatim: bool = False,
        truncation: bool = False,
    ) -> None:
        self.vocabulary = Vocabulary(tokenizer, protects=not verbatim)
        self.tokenizer = self.vocabulary.tokenizer
        self.info = info
        thinking = False if thinking_off_by_default else None
        self.chat = ChatTemplate(self.vocabulary, chat_template_args, thinking, fixed_date=not verbatim)
        self.tokenizer_limit: int | None = self.tokenizer.model_max_length if truncation else None
        self._add_bos_token = add_bos_token
        self._prefix_token_id = prefix_token_id
        self._old_ending = ""
        self._new_ending = ""
        # Cache this codec's modified copies (thinking on, other prompt ending): rendered prompts are cached per copy.
        self._variant_with_thinking: Self | None = None
        self._variants_by_ending: dict[tuple[str, str], Self] = {}

    @cached_property
    def baseline_ids(self) -> list[int]:
        """The ids of an empty prompt: the token that a decoder starts from, or the empty string for an encoder."""
        if self.info.seq2seq and (ids := self.tokenizer.encode("")):
            return ids
        # For an empty prompt, prefer BOS and use EOS only as a last resort: in a chat model EOS ends a turn.
        candidates = (
            self._prefix_token_id,
            self.tokenizer.bos_token_id,
            self.info.bos_id,
            self.tokenizer.eos_token_id,
            *sorted(self.info.eos_ids),
        )
        for token in candidates:
            if token is not None and 0 <= token < self.info.embedding_size:
                return [token]
        raise ModelError("The tokenizer has neither a BOS nor an EOS token to start from. Set its bos_token.")

    def describe(self, prompt_variant: str) -> ModelDescription:
        """Describe the model, including its tokenizer and, if `prompt_variant` is "chat", its chat template."""
        return replace(
            self.info.description,
            tokenizer=self.tokenizer.name_or_path,
            tokenizer_fingerprint=self.vocabulary.fingerprint,
            prompt_variant=prompt_variant,
            chat_template=self.chat.fingerprint if prompt_variant == "chat" else None,
        )

    def with_thinking_on(self) -> Self:
        """Return a copy of this prompt encoder with the chat template's thinking on, unless the user set it."""
        if self._variant_with_thinking is None:
            self._variant_with_thinking = self._copy()
            self._variant_with_thinking.chat = self.chat.with_thinking_on()
        return self._variant_with_thinking

    def with_prompt_ending(self, old: str, new: str) -> Self:
        """Return a copy of this prompt encoder that replaces a prompt's suffix `old` (which may be "") with `new`."""
        if old == new:
            return self
        if (old, new) not in self._variants_by_ending:
            variant = self._copy()
            variant._old_ending = old
            variant._new_ending = new
            self._variants_by_ending[old, new] = variant
        return self._variants_by_ending[old, new]

    def render(self, question: Question) -> str:
        """Render a question's prompt. Control tokens' names in the user's text are escaped, so they stay plain text."""
        fields = question.fields if question.logged else self.vocabulary.protect(dict(question.fields))
        prompt = question.render(fields)
        if not isinstance(prompt, str):
            prompt = self.chat.render(prompt)
        elif question.logged or question.foreign_template:
            self._require_known_turn_markers(prompt)
        if self._old_ending != self._new_ending and prompt.endswith(self._old_ending):
            return prompt.removesuffix(self._old_ending) + self._new_ending
        return prompt

    def template_ends_with(self, question: Question, ending: str) -> bool:
        """Whether the `ending` of a question's prompt comes from the template, and not from the user's text."""
        if question.logged:  # a logged prompt is one text, which includes its template
            return True
        last_character = ending.rstrip()[-1]

        def spoiled(text: str) -> str:
            """Append "." to a user's text that ends like `ending`, so only the template can still give that ending."""
            return text + "." if text.rstrip().endswith(last_character) else text

        fields = map_texts(dict(question.fields), spoiled)
        return fields == question.fields or self.render(question.with_fields(fields)).endswith(ending)

    def opened_thinking(
        self, question: Question, prompt: str, families: Sequence[Markers] = KNOWN_MARKERS
    ) -> Markers | None:
        """Return the thinking markers if the template, not the user's text, ends the prompt with <think> or the like.

        Args:
            question: What the prompt was rendered from.
            prompt: Its text.
            families: The markers to look for.
        """
        markers = opened_at_end(prompt, families)
        if markers is None:
            return None
        last_character_and_blanks = prompt[len(prompt.rstrip()) - 1 :]
        return markers if self.template_ends_with(question, last_character_and_blanks) else None

    def encode_prompt(self, text: str) -> list[int]:
        """Encode a prompt with the tokenizer's special tokens, unless it is a decoder's and already starts with BOS."""
        if isinstance(text, EncodedText):
            return text.ids
        return self.vocabulary.encode(text, wrapped=self._is_wrapped(text)) or self.baseline_ids

    def encode_cut_prompt(self, text: str) -> list[int]:
        """Encode a prompt, and let the tokenizer truncate it to `tokenizer_limit`."""
        return self.tokenizer.encode(text, add_special_tokens=self._is_wrapped(text), truncation=True)

    def _is_wrapped(self, text: str) -> bool:
        bos = self.tokenizer.bos_token
        has_bos = bool(bos) and text.startswith(bos)
        return self.info.seq2seq or (self._add_bos_token is not False and not has_bos)

    def _copy(self) -> Self:
        """Copy this prompt encoder, sharing its tokenizer but not its cache of modified copies."""
        variant = copy(self)
        variant._variant_with_thinking = None
        variant._variants_by_ending = {}
        return variant

    def _require_known_turn_markers(self, prompt: str) -> None:
        """Refuse a prompt from a samples log whose turn markers, such as <|im_start|>, belong to another model."""
        for marker in set(TURN_MARKER.findall(prompt)):
            is_one_token = len(self.vocabulary.encode(marker)) <= 2  # SentencePiece may put a space before it
            if not is_one_token and marker not in str(self.vocabulary.chat_template):
                raise InputError(
                    f"A logged prompt holds the turn marker {marker}, which {self.tokenizer.name_or_path} does not "
                    "know. Score it with the model that it was logged from, or give the questions as plain text."
                )
