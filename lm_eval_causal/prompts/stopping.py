"""Where a generated answer ends: at EOS or a stop string, neither of which is part of it, and never while it thinks."""

from collections.abc import Sequence
from typing import NamedTuple

from lm_eval_causal.core.decoding import END_TOKENS, Decoding
from lm_eval_causal.prompts.codec import Codec

# What opens a model's thinking, and what ends it.
THINKING_TAGS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "<|channel|>analysis": "<|channel|>final<|message|>",
}


class Generated(NamedTuple):
    ids: tuple[int, ...]  # to score, thinking included
    text: str  # to compare with references, without the thinking
    unfinished_thinking: bool = False


class StopRule:
    """`thinking` is the tag that ends the thinking which the prompt has already opened, if it has."""

    def __init__(self, codec: Codec, decoding: Decoding, thinking: str | None = None) -> None:
        self._vocabulary, self._thinking = codec.vocabulary, thinking
        self._named_end, self._tags = _named_end(codec, decoding), thinking_tags(codec, decoding)
        special, shown = codec.vocabulary.special, "".join([*self._tags, *self._tags.values(), self._named_end])
        self._unseen = {index for text, index in special.items() if text not in shown}
        self.stops = [stop for stop in decoding.stop if stop not in special]
        self._tail = 2 + max((len(stop.encode()) for stop in self.stops), default=0)  # tokens that hold any stop
        named = [decoding.settings.get(name) for name in END_TOKENS]
        ends = [codec.info.eos_ids if named[0] is None else named[0], named[1], codec.tokenizer.eos_token_id]
        self.eos_ids = {token for end in ends for token in ([end] if isinstance(end, int) else end or ())}
        self.eos_ids |= {special[stop] for stop in decoding.stop if stop in special}

    def reached(self, ids: Sequence[int]) -> bool:
        """Whether generation can stop after the last of `ids`."""
        if ids[-1] in self.eos_ids:
            return True
        if not self.stops or not any(map(self._text(ids[-self._tail :]).__contains__, self.stops)):
            return False
        text = self._text(ids)
        end_tag = self._end_tag(text) or self._named_end
        return end_tag in text and self._span(text)[1] < len(text)

    def first_end(self, ids: Sequence[int], checked: int = 0) -> int | None:
        """After how many of `ids` generation could first stop, looking past the `checked` first ones."""
        return next((end for end in range(checked + 1, len(ids) + 1) if self.reached(ids[:end])), None)

    def trim(self, ids: Sequence[int]) -> Generated:
        """A token that runs into a stop string is not scored, though its text before the stop is kept."""
        kept = list(ids[: next((place for place, token in enumerate(ids) if token in self.eos_ids), None)])
        text = self._text(kept)
        # Where nothing marks the start of the thinking, only the length limit shows that it had not ended.
        unmarked = self._named_end not in ("", *self._tags.values()) and len(kept) == len(ids)
        if (self._end_tag(text) or self._named_end * unmarked) not in text:
            return Generated(tuple(kept), "", unfinished_thinking=True)
        start, end = self._span(text)
        while end < len(text) and len(self._text(kept)) > end:
            kept.pop()
        return Generated(tuple(kept) if text[:end].strip() else (), text[start:end])

    def without_thinking(self, text: str) -> str | None:
        """Of a given answer; None where its thinking does not end."""
        tag = self._end_tag(text)
        return text if not tag else text.rpartition(tag)[2].lstrip() if tag in text else None

    def _end_tag(self, text: str) -> str:
        """That of the thinking which the prompt or the answer has opened; "" if neither has."""
        return self._thinking or next((end for tag, end in self._tags.items() if text.lstrip().startswith(tag)), "")

    def _text(self, ids: Sequence[int]) -> str:
        return self._vocabulary.decode([token for token in ids if token not in self._unseen])

    def _span(self, text: str) -> tuple[int, int]:
        """The answer proper: after any thinking or leading blank lines, and up to the first stop string."""
        tag = self._end_tag(text) or self._named_end
        thought = bool(tag) and tag in text
        answer = text.rpartition(tag)[2] if thought else text
        first = len(text) - len(answer.lstrip())
        skips_a_stop = any(stop in text[:first] for stop in self.stops)
        line = first if thought else text.rfind("\n", 0, first) + 1 if skips_a_stop else 0
        # A stop string may begin with blanks, as "\nQuestion:" does, so long as it reaches past the leading ones.
        ends = [text.find(stop, max(0, first - len(stop) + 1)) for stop in self.stops]
        end = min((place for place in ends if place >= 0), default=len(text))
        return min(line, end), end


def _named_end(codec: Codec, decoding: Decoding) -> str:
    end = decoding.think_end
    return codec.vocabulary.decode([end]) if isinstance(end, int) else end or ""


def thinking_tags(codec: Codec, decoding: Decoding) -> dict[str, str]:
    """The usual ones, and the pair that a named `think_end` such as </reason> implies."""
    end = _named_end(codec, decoding)
    return THINKING_TAGS | ({end.replace("/", "", 1): end} if "/" in end else {})


def can_think(codec: Codec, decoding: Decoding) -> bool:
    """Whether the model is known to think: its end of thinking is named, or is in its chat template."""
    return decoding.think_end is not None or any(
        tag in str(codec.vocabulary.chat_template) for tag in THINKING_TAGS.values()
    )


def open_thinking(codec: Codec, decoding: Decoding, prompt: str) -> str | None:
    """The tag that would end the thinking which `prompt` opens, if it does."""
    return next((end for tag, end in thinking_tags(codec, decoding).items() if prompt.rstrip().endswith(tag)), None)
