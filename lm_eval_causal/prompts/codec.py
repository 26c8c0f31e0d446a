"""Text to token ids and back, keeping a user's text as text."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from lm_eval_causal.core.description import ModelDescription, ModelInfo
from lm_eval_causal.core.errors import InputError, ModelError
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.questions import Messages, Question

_MARK = "\ufdd0"  # a noncharacter, which Unicode sets aside for a program's own use
_UNSPACED = re.compile("[\u0e00-\u0eff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")  # scripts without spaces between words


class Codec:
    def __init__(self, tokenizer: Any, info: ModelInfo, chat_arguments: Mapping[str, Any] | None = None) -> None:
        self.tokenizer, self.info, self.chat_arguments = tokenizer, info, chat_arguments
        self.eos_ids = {*info.eos_ids, tokenizer.eos_token_id} - {None}
        self._special = {
            token.content: index for index, token in tokenizer.added_tokens_decoder.items() if token.special
        }
        if len(tokenizer) - len(self._special) < 2:  # what transformers makes of a folder with no tokenizer's files
            raise ModelError(
                f"The tokenizer of {tokenizer.name_or_path} has no vocabulary. Save the tokenizer in that folder, "
                "or name one with the model argument tokenizer=NAME."
            )
        names = sorted(self._special, key=len, reverse=True)
        self._special_pattern = re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")

    @cached_property
    def baseline_ids(self) -> list[int]:
        """No prompt at all: BOS, or else EOS, for a decoder; the empty string for an encoder."""
        if self.info.seq2seq and (ids := self.tokenizer.encode("")):
            return ids
        for index in (self.tokenizer.bos_token_id, self.tokenizer.eos_token_id, *sorted(self.eos_ids)):
            if index is not None:
                return [index]
        raise ModelError("The tokenizer has neither a BOS nor an EOS token to start from. Set its bos_token.")

    def protect(self, value: Any) -> Any:
        """Mark each special token's name inside a user's text (or lists and dicts of it) as ordinary characters."""
        if isinstance(value, str):
            return self._special_pattern.sub(lambda match: match[0][0] + _MARK + match[0][1:], value)
        if isinstance(value, dict):
            return {key: self.protect(item) for key, item in value.items()}
        return [self.protect(item) for item in value] if isinstance(value, list) else value

    @staticmethod
    def unprotect(text: str) -> str:
        return text.replace(_MARK, "")

    def describe(self, prompt_variant: str) -> ModelDescription:
        """The model, with what its tokenizer adds."""
        template = [self.tokenizer.chat_template, *([] if self.chat_arguments is None else [self.chat_arguments])]
        return replace(
            self.info.description,
            tokenizer=self.tokenizer.name_or_path,
            prompt_variant=prompt_variant,
            chat_template=fingerprint(*template, digits=12) if prompt_variant == "chat" else None,
        )

    def render(self, question: Question) -> str:
        """A question's prompt, with its fields protected. Messages go through the chat template."""
        prompt = question.render(self.protect(dict(question.fields)))
        return prompt if isinstance(prompt, str) else self.chat(prompt)

    def chat(self, messages: Messages, **defaults: Any) -> str:
        """The messages, and the opening of the assistant's turn."""
        if not self.tokenizer.chat_template:
            raise InputError(f"{self.tokenizer.name_or_path} has no chat template. Run without one.")
        arguments = {"tokenize": False, "add_generation_prompt": True, **defaults, **(self.chat_arguments or {})}
        try:
            return self.tokenizer.apply_chat_template(messages, **arguments)
        except TemplateError as error:
            raise ModelError(f"The model's chat template fails ({error}). Run without it.") from error

    def encode_prompt(self, text: str) -> list[int]:
        """With the tokenizer's own special tokens around it, but one BOS only. Protected names stay text."""
        if _MARK in text:
            pieces = enumerate(self._special_pattern.split(text))
            ids = [i for n, piece in pieces for i in ([self._special[piece]] if n % 2 else self._as_text(piece))]
        else:
            ids = self._encode(text)
        before, after = self._wrapping
        return ([] if ids[: len(before)] == before else before) + ids + after or self.baseline_ids

    def encode_answer(self, text: str, prompt: str) -> list[int]:
        """Alone, without special tokens, and with the one leading space that would follow `prompt`."""
        if not text.strip():
            return []
        text = text.lstrip(" ")
        if self.info.seq2seq:
            return self._as_text(text)
        opens_line = not prompt or prompt[-1].isspace() or prompt.endswith(tuple(self._special))
        if not (opens_line or text[0].isspace() or _UNSPACED.match(prompt[-1])):
            text = " " + text
        # Some tokenizers put a space before whatever they encode. After a line break they do not.
        anchor = self._encode("\n")
        candidates = [self._as_text(text), self._as_text(text.lstrip(" ")), self._as_text("\n" + text)[len(anchor) :]]
        faithful = (ids for ids in candidates if self._decode(anchor + ids) == self._decode(anchor) + text)
        return next(faithful, candidates[0])

    def token_texts(self, ids: Sequence[int]) -> list[str]:
        """What each token adds to the text. A character's bytes show as one character, on its last token."""
        texts, context, done = [], 0, 0  # ids[context:done] is decoded again, because spacing depends on neighbours
        for end in range(1, len(ids) + 1):
            text = self._decode(ids[context:end])
            if text.endswith("\ufffd") and end < len(ids):
                texts.append("")
            else:
                texts.append(text[len(self._decode(ids[context:done])) :])
                context, done = done, end
        return texts

    def prefix_chars(self, text: str, drop: int) -> int:
        """How many characters of `text` are left without its last `drop` tokens."""
        encoding = self.tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=self.tokenizer.is_fast, verbose=False
        )
        keep = max(0, len(encoding["input_ids"]) - drop)
        if keep and self.tokenizer.is_fast:
            offsets = encoding["offset_mapping"]
            return min(offsets[keep - 1][1], offsets[keep][0])  # two tokens may share a character
        return len(self._decode(encoding["input_ids"][:keep]))

    @cached_property
    def _wrapping(self) -> tuple[list[int], list[int]]:
        bare, whole = self._encode("a"), self.tokenizer.encode("a")
        start = next(place for place in range(len(whole)) if whole[place : place + len(bare)] == bare)
        return whole[:start], whole[start + len(bare) :]

    def _encode(self, text: str, **options: Any) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False, **options)

    def _decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)

    def _as_text(self, text: str) -> list[int]:
        text = self.unprotect(text)
        named = {self._special[name] for name in self._special_pattern.findall(text)}
        if not named:
            return self._encode(text)
        ids = self._encode(text, split_special_tokens=True)
        if named.isdisjoint(ids):
            return ids
        # The name is an ordinary entry of the vocabulary too, as T5's are, so it has to be cut in two.
        return [index for piece in self.protect(text).split(_MARK) for index in self._encode(piece)]
