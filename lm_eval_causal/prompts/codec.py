"""From a question to the ids of its prompt, as the harness's stock `hf` model encodes it."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from lm_eval_causal.core.description import ModelDescription, ModelInfo
from lm_eval_causal.core.errors import InputError, ModelError
from lm_eval_causal.core.questions import Question
from lm_eval_causal.prompts.chat import ChatTemplate, EncodedText
from lm_eval_causal.prompts.vocabulary import Vocabulary

TURN_MARKER = re.compile(r"<[|｜][\w▁]+[|｜]>|\[/?INST\]|<(?:start|end)_of_turn>")


class Codec:
    """A model's tokenizer, with the settings that shape its prompts. The last two are the harness's arguments."""

    def __init__(
        self,
        tokenizer: Any,
        info: ModelInfo,
        chat_template_args: Mapping[str, Any] | None = None,
        add_bos_token: bool | None = None,
        prefix_token_id: int | None = None,
    ) -> None:
        self.vocabulary, self.info = Vocabulary(tokenizer), info
        self.tokenizer, self.chat = self.vocabulary.tokenizer, ChatTemplate(self.vocabulary, chat_template_args)
        self._add_bos, self._prefix = add_bos_token, prefix_token_id

    @cached_property
    def baseline_ids(self) -> list[int]:
        """No prompt at all: the token that a decoder starts a text from, or the empty string for an encoder."""
        if self.info.seq2seq and (ids := self.tokenizer.encode("")):
            return ids
        # EOS comes last, because in a chat model it ends a turn rather than a text.
        starts = self._prefix, self.tokenizer.bos_token_id, self.info.bos_id, self.tokenizer.eos_token_id
        for index in (*starts, *sorted(self.info.eos_ids)):
            if index is not None and 0 <= index < self.info.embedding_size:
                return [index]
        raise ModelError("The tokenizer has neither a BOS nor an EOS token to start from. Set its bos_token.")

    def describe(self, prompt_variant: str) -> ModelDescription:
        """The model, with what its tokenizer adds."""
        return replace(
            self.info.description,
            tokenizer=self.tokenizer.name_or_path,
            tokenizer_fingerprint=self.vocabulary.fingerprint,
            prompt_variant=prompt_variant,
            chat_template=self.chat.fingerprint if prompt_variant == "chat" else None,
        )

    def render(self, question: Question, preamble: str = "") -> str:
        """A question's prompt, with its fields protected. `preamble` follows a chat template's opening."""
        prompt = question.render(question.fields if question.logged else self.vocabulary.protect(dict(question.fields)))
        if isinstance(prompt, str):
            if question.logged or question.foreign_template:
                self._require_known_markers(prompt)
            return prompt
        text = self.chat.render(prompt)
        return text + preamble if preamble else text

    def encode_prompt(self, text: str) -> list[int]:
        """With the tokenizer's own special tokens around it, unless a decoder's prompt has its BOS already."""
        if isinstance(text, EncodedText):
            return text.ids
        bos = self.tokenizer.bos_token
        bare = not self.info.seq2seq and (self._add_bos is False or bool(bos and text.startswith(bos)))
        return self.vocabulary.encode(text, wrapped=not bare) or self.baseline_ids

    def _require_known_markers(self, prompt: str) -> None:
        for marker in set(TURN_MARKER.findall(prompt)):
            if len(self.vocabulary.encode(marker)) > 2 and marker not in str(self.vocabulary.chat_template):
                raise InputError(
                    f"A logged prompt holds the turn marker {marker}, which {self.tokenizer.name_or_path} does not "
                    "know. Score it with the model that it was logged from, or give the questions as plain text."
                )
