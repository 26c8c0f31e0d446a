"""Wraps a tokenizer so that a string such as <|im_end|> in a user's text is encoded as text, not as a control token.

A control token is one that structures a prompt, such as <|im_end|> or <tool_call>. A template may write these. The same
characters in a user's question must stay ordinary text, so `protect` marks them before the template is filled, and
`encode` spells marked names out.
"""

import re
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any

from lm_eval_causal.core.errors import ModelError
from lm_eval_causal.core.hashing import fingerprint

SAMPLE_TEXT = "The  quick fox's 12345 jumps,\n\n\tnaïve Привет 北京大学 🙂."

_MARK = "\ufdd0"  # a noncharacter, which Unicode sets aside for a program's own use
# Many control tokens are not flagged as special, so tell them from other added tokens by brackets, as in <tool_call>.
_BRACKETED = re.compile(r"<.+>|\[.+\]|◁.+▷|｜.+｜")
# HTML tags are added tokens in Gemma's tokenizer, but they are ordinary text and must not count as control tokens.
_HTML_TAG = re.compile(
    r"</?(?:[abipsu]|h[1-6]|t[dhr]|[ou]l|li|br|em|su[bp]|div|img|span|code|html|body|strong|table|thead|tbody|tfoot"
    r"|caption|blockquote|iframe|footer)>"
)


class Vocabulary:
    """Encodes and decodes text for one model.

    Args:
        tokenizer: Any of transformers' tokenizers, or a Processor that holds one.
        protects: False lets a control token's name in a user's text become that token, as the harness does.

    Attributes:
        tokenizer: The tokenizer itself.
        chat_template: The tokenizer's chat template, or else the Processor's, or None.
        encodes_messages: Whether this is mistral-common's tokenizer. It has no template, turns messages into ids
            itself, and never finds a special token in text.
        special: The ids of the tokens that are flagged as special, by name. They are no part of a generated text.
        control: The ids of all control tokens, flagged or not, by name.
    """

    def __init__(self, tokenizer: Any, protects: bool = True) -> None:
        self._protects = protects
        processor_template = getattr(tokenizer, "chat_template", None)
        if not hasattr(tokenizer, "convert_ids_to_tokens"):
            tokenizer = tokenizer.tokenizer
        self.tokenizer = tokenizer
        self.chat_template = getattr(tokenizer, "chat_template", None) or processor_template
        self.encodes_messages = type(tokenizer).__name__ == "MistralCommonBackend"
        self.special: dict[str, int] = {}
        self._unflagged: dict[str, int] = {}
        self._find_control_tokens()
        self.control = self.special | self._unflagged
        if len(tokenizer) - len(self.special) < 2:  # what transformers makes of a folder with no tokenizer's files
            raise ModelError(
                f"The tokenizer of {tokenizer.name_or_path} has no vocabulary. Save the tokenizer in that folder, "
                "or name one with the model argument tokenizer=NAME."
            )
        longest_first = sorted(self.control, key=len, reverse=True)
        any_name = "|".join(map(re.escape, longest_first)) or "(?!)"  # the latter matches nothing
        self._control_pattern = re.compile(f"({any_name})")

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the tokenizer's content, so that the same files in two folders are one tokenizer."""
        return fingerprint(self.tokenizer.get_vocab(), self.encode(SAMPLE_TEXT), digits=12)

    def protect(self, value: Any) -> Any:
        """Escape control token names, such as <|im_end|>, in a user's text (or lists and dicts of it), to stay text."""
        if not self._protects:
            return value
        return map_texts(value, lambda text: self._control_pattern.sub(_marked, text))

    @staticmethod
    def unprotect(text: str) -> str:
        """Remove the escape marks that `protect` put into control tokens' names."""
        return text.replace(_MARK, "")

    @staticmethod
    def protected_prefix(text: str, length: int) -> str:
        """Return the first `length` characters of a text, not counting the escape marks that `protect` added."""
        mark = text.find(_MARK)
        while 0 <= mark < length:
            length += 1
            mark = text.find(_MARK, mark + 1)
        return text[:length]

    def control_token_at_end(self, text: str) -> str | None:
        """Return the control token that `text` ends with, or None. A name that `protect` escaped is ignored."""
        return max((name for name in self.control if text.endswith(name)), key=len, default=None)

    def encode(self, text: str, wrapped: bool = False) -> list[int]:
        """Encode a text in which each control token's name becomes that token, unless `protect` escaped it.

        Args:
            text: A prompt or an answer.
            wrapped: Whether to add the tokens that the tokenizer puts around a text, such as BOS.
        """
        if _MARK not in text and not self.encodes_messages:
            return self.tokenizer.encode(text, add_special_tokens=wrapped, verbose=False)
        # The pattern has a capture group, so the split alternates between plain text and control token names.
        first, *rest = self._control_pattern.split(text)
        ids = self.encode_text(first)
        for name, following in zip(rest[::2], rest[1::2], strict=True):
            ids += [self.control[name], *self._encode_after_control(name, following)]
        if not wrapped:
            return ids
        before, after = self.wrapping()
        return before + ids + after

    def encode_text(self, text: str, target: bool = False) -> list[int]:
        """Encode all of `text` as ordinary characters. `target` chooses a translation model's output side."""
        text = self.unprotect(text)
        names = set(self._control_pattern.findall(text))
        if not names or self.encodes_messages:
            return _tokenize(self.tokenizer, text, target, add_special_tokens=False)
        tokenizer = self.tokenizer if names.isdisjoint(self._unflagged) else self._fully_flagged_tokenizer
        ids = _tokenize(tokenizer, text, target, add_special_tokens=False, split_special_tokens=True)
        if {self.control[name] for name in names}.isdisjoint(ids):
            return ids
        # The control token's name is also an ordinary vocabulary entry, as in T5, so split it to encode it as text.
        ids = []
        for piece in self.protect(text).split(_MARK):
            ids += _tokenize(self.tokenizer, piece, target, add_special_tokens=False)
        return ids

    def wrapping(self, target: bool = False) -> tuple[list[int], list[int]]:
        """Return the special tokens that the tokenizer adds before and after a text, or a translation `target` text."""
        bare = _tokenize(self.tokenizer, "a", target, add_special_tokens=False)
        whole = _tokenize(self.tokenizer, "a", target)
        start = min(place for place in range(len(whole) + 1) if whole[place : place + len(bare)] == bare)
        return whole[:start], whole[start + len(bare) :]

    def decode(self, ids: Sequence[int]) -> str:
        """Decode `ids` to their exact text, special tokens included."""
        text = self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)
        # Mistral's SentencePiece tokenizer leaves "▁" for spaces when it decodes with special tokens, so convert those.
        return text.replace("▁", " ") if self.encodes_messages else text

    def token_texts(self, ids: Sequence[int]) -> list[str]:
        """Return the text that each token adds. A character that spans several tokens is shown on the last of them."""
        texts = []
        # A token's leading space depends on context, so decode each together with the previous token that gave text.
        previous_start = 0
        previous_end = 0
        for end in range(1, len(ids) + 1):
            text = self.decode(ids[previous_start:end])
            if text.endswith("\ufffd") and end < len(ids):  # the character is not complete yet
                texts.append("")
                continue
            previous_text = self.decode(ids[previous_start:previous_end])
            texts.append(text[len(previous_text) :])
            previous_start = previous_end
            previous_end = end
        return texts

    def prefix_chars(self, text: str, drop: int) -> int:
        """Count the characters of `text` that are left without its last `drop` tokens."""
        if self.encodes_messages or not self.tokenizer.is_fast:
            return len(self.decode(self.encode_text(text)[:-drop]))
        encoding = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        offsets = encoding.offset_mapping
        kept = len(offsets) - drop
        if kept <= 0:
            return 0
        end_of_last_kept = offsets[kept - 1][1]
        start_of_first_dropped = offsets[kept][0]
        return min(end_of_last_kept, start_of_first_dropped)  # two tokens may share a character

    def _find_control_tokens(self) -> None:
        """Sort the tokenizer's added tokens into special ones, other control tokens, and ordinary text."""
        if self.encodes_messages:
            self.special.update(zip(self.tokenizer.all_special_tokens, self.tokenizer.all_special_ids, strict=True))
            return
        for index, token in self.tokenizer.added_tokens_decoder.items():
            if token.special:
                self.special[token.content] = index
            elif _BRACKETED.fullmatch(token.content) and not _HTML_TAG.fullmatch(token.content):
                self._unflagged[token.content] = index

    @cached_property
    def _fully_flagged_tokenizer(self) -> Any:
        """A copy of the tokenizer with all control tokens flagged as special, as only those can be encoded as text."""
        tokenizer = deepcopy(self.tokenizer)
        tokenizer.add_tokens(list(self._unflagged), special_tokens=True)
        return tokenizer

    def _encode_after_control(self, name: str, text: str) -> list[int]:
        """Encode `text` as ordinary characters, with the spacing that it gets after the control token `name`."""
        if self.encodes_messages or not text:
            return self.encode_text(text)
        has_mark = _MARK in text
        # If the text has escaped control token names, encode "a" instead to see whether SentencePiece adds a space.
        ids = self.encode(name + ("a" if has_mark else text))
        if ids[:1] != [self.control[name]]:
            return self.encode_text(text)
        if not has_mark:
            return ids[1:]
        if ids[1:] == self.encode_text("a"):
            return self.encode_text(text)
        # The tokenizer adds a space at a text's start, but not after a control token. Avoid it with a dummy newline.
        return self.encode_text("\n" + text)[len(self.encode_text("\n")) :]


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to a text, or to each text inside lists and dicts. Other values stay as they are."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {key: map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_texts(item, change) for item in value]
    return value


def _marked(name: re.Match[str]) -> str:
    """Escape a control token's name with a mark after its first character, so that no tokenizer recognises it."""
    return name[0][0] + _MARK + name[0][1:]


def _tokenize(tokenizer: Any, text: str, target: bool, **options: bool) -> list[int]:
    if target:
        return tokenizer(text_target=text, verbose=False, **options)["input_ids"]
    return tokenizer.encode(text, verbose=False, **options)
