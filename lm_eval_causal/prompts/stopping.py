"""Decides where a generated answer ends: before EOS or a stop string. Stop strings are ignored during thinking."""

from collections.abc import Sequence
from functools import partial
from itertools import takewhile

from lm_eval_causal.core.answer_forms import Ending
from lm_eval_causal.core.decoding import END_TOKENS, Decoding
from lm_eval_causal.core.questions import Span
from lm_eval_causal.prompts.codec import Codec
from lm_eval_causal.prompts.truncation import Prompt
from lm_eval_causal.text.thinking import Answer, Markers, Split, split_thinking, unfinished, with_named_end


class StopRule:
    """Tells a back end when an answer has ended, and cuts what the back end wrote down to that answer.

    Args:
        codec: The model's tokenizer.
        decoding: The generation settings, with the stop strings and any named end of thinking.
        opened: The markers of the thinking that the prompt has already opened, from `open_thinking`.

    Attributes:
        eos_ids: The tokens that end an answer at once. A stop string that names a special token is among them.
        model_eos_ids: Those that transformers is to treat as EOS, as when it holds them back for `min_new_tokens`.
        stops: The other stop strings. They end an answer only after its thinking.
        reads_text: Whether anything but one of `model_eos_ids` can end an answer.
        waits_for: The closing markers that the stop strings are known to wait for, under this prompt and template.
    """

    def __init__(self, codec: Codec, decoding: Decoding, opened: Markers | None = None) -> None:
        special = codec.vocabulary.special
        self.eos_ids = _eos_ids(codec, decoding)
        self.model_eos_ids = self.eos_ids
        self.stops = [stop for stop in decoding.stop if stop not in special]
        self.reads_text = bool(self.stops)
        expected = opened or codec.chat.markers
        self.waits_for = expected.closings if expected and self.stops else ()
        self._vocabulary = codec.vocabulary
        self._opened = opened
        self._families = _families(codec, decoding)
        self._named = self._families[0] if self._families[0].named else None
        # Special tokens are dropped from an answer's text, except thinking markers, which are needed to find thinking.
        self._marker_tokens = _special_tokens_in(self._families, list(special))
        self._hidden_ids = {token for name, token in special.items() if name not in self._marker_tokens}
        # How many final tokens to decode to find a stop string: enough for the longest, even at one byte per token.
        self._tail_length = 2 + max((len(stop.encode()) for stop in self.stops), default=0)

    def reached(self, ids: Sequence[int]) -> bool:
        """Whether generation can stop after the last of `ids`."""
        if ids[-1] in self.eos_ids:
            return True
        if not self.stops:
            return False
        tail = self._text(ids[-self._tail_length :])
        if not any(stop in tail for stop in self.stops):
            return False
        text = self._text(ids)
        split = self._split(text)
        if split is None and self._named:  # the user's `think_end_token` may be yet to come
            return False
        if split is not None and split.closing is None:
            return False
        _, end = self._visible_span(text, split)
        return end < len(text)

    def ended_beams(self, beams: Sequence[Sequence[int]]) -> list[bool]:
        """For each candidate of a beam search, from the best down, whether it has ended with its last token."""
        return [self.reached(ids) for ids in beams]

    def first_end(self, ids: Sequence[int], checked: int = 0) -> int | None:
        """Return the first length of `ids`, above `checked`, at which generation could stop. None if there is none."""
        for end in range(checked + 1, len(ids) + 1):
            if self.reached(ids[:end]):
                return end
        return None

    def ending(self, ids: Sequence[int], limit: int) -> Ending:
        """Return why the generation of `ids` ended: by EOS, at a stop string, or at the `limit` of tokens."""
        if not ids or not self.eos_ids.isdisjoint(ids):
            return "itself"
        return "stop_string" if len(ids) < limit or self.reached(ids) else "length"

    def trim(self, ids: Sequence[int]) -> Answer:
        """Cut generated `ids` at EOS or a stop string. A token that straddles the cut is not scored, but its text up to
        the cut stays in the answer.
        """
        kept = list(takewhile(lambda token: token not in self.eos_ids, ids))
        text = self._text(kept)
        split = self._final_split(text, hit_length_limit=len(kept) == len(ids))
        if split is not None and split.closing is None:
            return self._answer(kept, "", split)
        start, end = self._visible_span(text, split)
        while end < len(text) and len(self._text(kept)) > end:
            kept.pop()
        if not text[:end].strip():
            kept = []
        return self._answer(kept, self._without_markers(text[start:end]), split)

    def _final_split(self, text: str, hit_length_limit: bool) -> Split | None:
        """Locate the thinking in a finished generation. None if it has none."""
        split = self._split(text)
        if split is None and self._named and not self._named.openings and hit_length_limit:
            # With only a closing `think_end_token`, an answer cut off before that token counts as unfinished thinking.
            return unfinished(text, self._named)
        return split

    def _without_markers(self, text: str) -> str:
        for name in self._marker_tokens:
            text = text.replace(name, "")
        return text

    def _text(self, ids: Sequence[int]) -> str:
        """Decode `ids` for finding stop strings and thinking markers. Other special tokens are left out."""
        return self._vocabulary.decode([token for token in ids if token not in self._hidden_ids])

    def _split(self, text: str) -> Split | None:
        """Locate the thinking in `text`. A lone </think> that comes after a stop string does not count as thinking."""
        split = split_thinking(text, self._opened, self._families)
        if split is None or split.closing is None or split.opening or self._opened or split.markers.named:
            return split
        if not text[: split.closing[0]].strip():
            return split
        _, end = self._visible_span(text, split=None)
        return split if end >= split.closing[1] else None

    def _visible_span(self, text: str, split: Split | None) -> Span:
        """Locate the visible answer: after any thinking or leading blank lines, and up to the first stop string."""
        if split is not None:
            first_character = split.visible_start
            start = first_character
        else:
            first_character = len(text) - len(text.lstrip())
            leading_blanks = text[:first_character]
            skips_a_stop = any(stop in leading_blanks for stop in self.stops)
            start = leading_blanks.rfind("\n") + 1 if skips_a_stop else 0
        end = len(text)
        for stop in self.stops:
            # A stop string may start in the leading whitespace, as "\nQuestion:" can, if it also reaches past it.
            place = text.find(stop, max(0, first_character - len(stop) + 1))
            if place >= 0:
                end = min(end, place)
        return min(start, end), end

    def _answer(self, ids: Sequence[int], visible: str, split: Split | None) -> Answer:
        """Build the `Answer`, converting the thinking's character offsets to the text decoded with special tokens."""
        if split is None or not ids:
            return Answer(tuple(ids), visible, split)
        token_texts = self._vocabulary.token_texts(ids)
        return Answer(tuple(ids), visible, split.moved(partial(self._offset_with_hidden, ids, token_texts)))

    def _offset_with_hidden(self, ids: Sequence[int], token_texts: Sequence[str], offset: int) -> int:
        """Convert a character `offset` in the text decoded without special tokens to one in the text that has them."""
        position = 0
        for token, text in zip(ids, token_texts, strict=True):
            if token in self._hidden_ids and position <= offset:
                offset += len(text)
            position += len(text)
        return min(offset, position)


def can_think(codec: Codec, decoding: Decoding) -> bool:
    """Whether the model is known to think: `think_end_token` is set, or its chat template has thinking markers."""
    return decoding.think_end is not None or codec.chat.markers is not None


def open_thinking(codec: Codec, decoding: Decoding, prompt: Prompt) -> Markers | None:
    """Return the markers of the thinking block that the prompt's template leaves open, or None."""
    return codec.opened_thinking(prompt.question, prompt.text, _families(codec, decoding))


def _families(codec: Codec, decoding: Decoding) -> tuple[Markers, ...]:
    """List the thinking markers to look for. The user may give `think_end_token` as a text or as a token id."""
    if isinstance(decoding.think_end, int):
        return with_named_end(codec.vocabulary.decode([decoding.think_end]))
    return with_named_end(decoding.think_end or "")


def _special_tokens_in(families: Sequence[Markers], special: Sequence[str]) -> list[str]:
    """List the special tokens that are part of a thinking marker."""
    names = []
    for markers in families:
        # Count a thinking format only if the tokenizer has its main markers: Phi has gpt-oss's <|end|> but no others.
        core = "".join((*markers.openings, markers.closings[-1]))
        if any(name in core for name in special):
            names += [name for name in special if any(name in spelling for spelling in markers.spellings)]
    return names


def _eos_ids(codec: Codec, decoding: Decoding) -> set[int]:
    """Collect the EOS ids: the model's (or the settings' override), the tokenizer's, and special-token stop strings."""
    named, forced = (decoding.settings.get(name) for name in END_TOKENS)
    special = codec.vocabulary.special
    ids = {special[stop] for stop in decoding.stop if stop in special}
    for tokens in (codec.info.eos_ids if named is None else named, forced, codec.tokenizer.eos_token_id):
        if isinstance(tokens, int):
            ids.add(tokens)
        elif tokens:
            ids.update(tokens)
    return ids
