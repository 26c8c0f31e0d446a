"""A tokenizer behind one small interface, which keeps a user's text apart from special tokens."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from lm_eval_causal.core.errors import ModelError
from lm_eval_causal.core.hashing import fingerprint

_MARK = "\ufdd0"  # a noncharacter, which Unicode sets aside for a program's own use
SAMPLE_TEXT = "The  quick fox's 12345 jumps,\n\n\tnaïve Привет 北京大学 🙂."


class Vocabulary:
    """`tokenizer` is any of transformers' tokenizers, or a Processor that holds one."""

    def __init__(self, tokenizer: Any) -> None:
        self.chat_template = getattr(tokenizer, "chat_template", None)
        if not hasattr(tokenizer, "convert_ids_to_tokens"):
            tokenizer = tokenizer.tokenizer
        self.tokenizer = tokenizer
        self.chat_template = getattr(tokenizer, "chat_template", None) or self.chat_template
        # mistral-common has no template and never finds a special token in text. It encodes messages itself.
        self.encodes_messages = type(tokenizer).__name__ == "MistralCommonBackend"
        if self.encodes_messages:
            self.special = dict(zip(tokenizer.all_special_tokens, tokenizer.all_special_ids, strict=True))
        else:
            self.special = {token.content: n for n, token in tokenizer.added_tokens_decoder.items() if token.special}
        if len(tokenizer) - len(self.special) < 2:  # what transformers makes of a folder with no tokenizer's files
            raise ModelError(
                f"The tokenizer of {tokenizer.name_or_path} has no vocabulary. Save the tokenizer in that folder, "
                "or name one with the model argument tokenizer=NAME."
            )
        names = sorted(self.special, key=len, reverse=True)
        self._special_pattern = re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")

    @cached_property
    def fingerprint(self) -> str:
        """Of its content, so that the same files in two folders are one tokenizer."""
        return fingerprint(self.tokenizer.get_vocab(), self.encode(SAMPLE_TEXT), digits=12)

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

    def encode(self, text: str, wrapped: bool = False) -> list[int]:
        """Names that are not protected become special tokens. `wrapped` adds the tokenizer's own, such as BOS."""
        if _MARK not in text and not self.encodes_messages:
            return self.tokenizer.encode(text, add_special_tokens=wrapped, verbose=False)
        pieces = enumerate(self._special_pattern.split(text))
        ids = [i for n, piece in pieces for i in ([self.special[piece]] if n % 2 else self.encode_text(piece))]
        before, after = self.wrapping() if wrapped else ([], [])
        return before + ids + after

    def encode_text(self, text: str, target: bool = False) -> list[int]:
        """All of it as ordinary characters. `target` takes a translation model's output side."""
        text = self.unprotect(text)
        named = {self.special[name] for name in self._special_pattern.findall(text)}
        split = {"split_special_tokens": True} if named and not self.encodes_messages else {}
        ids = self._call(text, target, add_special_tokens=False, **split)
        if named.isdisjoint(ids):
            return ids
        # The name is an ordinary entry of the vocabulary too, as T5's are, so it has to be cut in two.
        pieces = self.protect(text).split(_MARK)
        return [index for piece in pieces for index in self._call(piece, target, add_special_tokens=False)]

    def wrapping(self, target: bool = False) -> tuple[list[int], list[int]]:
        """The special tokens that the tokenizer puts before a text, and after it."""
        bare, whole = self._call("a", target, add_special_tokens=False), self._call("a", target)
        start = next(place for place in range(len(whole) + 1) if whole[place : place + len(bare)] == bare)
        return whole[:start], whole[start + len(bare) :]

    def decode(self, ids: Sequence[int]) -> str:
        text = self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)
        # Mistral's own SentencePiece tokenizer leaves its mark for a space wherever it is asked to keep special tokens.
        return text.replace("▁", " ") if self.encodes_messages else text

    def token_texts(self, ids: Sequence[int]) -> list[str]:
        """What each token adds to the text. A character's bytes show as one character, on its last token."""
        texts, context, done = [], 0, 0  # ids[context:done] is decoded again, because spacing depends on neighbours
        for end in range(1, len(ids) + 1):
            text = self.decode(ids[context:end])
            if text.endswith("\ufffd") and end < len(ids):
                texts.append("")
            else:
                texts.append(text[len(self.decode(ids[context:done])) :])
                context, done = done, end
        return texts

    def prefix_chars(self, text: str, drop: int) -> int:
        """How many characters of `text` are left without its last `drop` tokens."""
        if self.encodes_messages or not self.tokenizer.is_fast:
            return len(self.decode(self.encode_text(text)[:-drop]))
        offsets = self.tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        ).offset_mapping
        keep = len(offsets) - drop
        return min(offsets[keep - 1][1], offsets[keep][0]) if keep > 0 else 0  # two tokens may share a character

    def _call(self, text: str, target: bool, **options: Any) -> list[int]:
        if target:
            return self.tokenizer(text_target=text, verbose=False, **options)["input_ids"]
        return self.tokenizer.encode(text, verbose=False, **options)
