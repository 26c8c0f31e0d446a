"""Where a generated answer ends: at EOS or a stop string, neither of which is part of it."""

from collections.abc import Collection, Sequence
from typing import Any

from lm_eval_causal.core.decoding import Decoding


class StopRule:
    def __init__(self, tokenizer: Any, eos_ids: Collection[int], decoding: Decoding) -> None:
        self._tokenizer = tokenizer
        special = {token.content: index for index, token in tokenizer.added_tokens_decoder.items() if token.special}
        think_end = decoding.think_end
        self._think_end: str = tokenizer.decode([think_end]) if isinstance(think_end, int) else think_end or ""
        self._unseen = {index for text, index in special.items() if text not in self._think_end}
        self._stops = [stop for stop in decoding.stop if stop not in special]
        self._tail = 2 + max((len(stop.encode()) for stop in self._stops), default=0)  # tokens that hold any stop
        self.eos_ids = {*eos_ids, *(special[stop] for stop in decoding.stop if stop in special)}

    def reached(self, ids: Sequence[int]) -> bool:
        """Whether generation can stop after the last of `ids`."""
        if ids[-1] in self.eos_ids:
            return True
        if not self._stops or not any(map(self._text(ids[-self._tail :]).__contains__, self._stops)):
            return False
        text = self._text(ids)
        still_thinking = self._think_end and self._think_end not in text
        return not still_thinking and self._span(text)[1] < len(text)

    def trim(self, ids: Sequence[int]) -> tuple[list[int], str]:
        """The ids to score, thinking included, and the text to compare with references, without it.

        A token that runs into a stop string is not scored, though its text before the stop is kept.
        """
        kept = list(ids[: next((place for place, token in enumerate(ids) if token in self.eos_ids), None)])
        text = self._text(kept)
        start, end = self._span(text)
        while end < len(text) and len(self._text(kept)) > end:
            kept.pop()
        return (kept if text[:end].strip() else []), text[start:end]

    def _text(self, ids: Sequence[int]) -> str:
        seen = [token for token in ids if token not in self._unseen]
        return self._tokenizer.decode(seen, clean_up_tokenization_spaces=False)

    def _span(self, text: str) -> tuple[int, int]:
        """The answer proper: after any thinking or leading blank lines, and up to the first stop string."""
        thought = bool(self._think_end) and self._think_end in text
        answer = text.rpartition(self._think_end)[2] if thought else text
        first = len(text) - len(answer.lstrip())
        skips_a_stop = any(stop in text[:first] for stop in self._stops)
        line = first if thought else text.rfind("\n", 0, first) + 1 if skips_a_stop else 0
        # A stop string may begin with blanks, as "\nQuestion:" does, so long as it reaches past the leading ones.
        ends = [text.find(stop, max(0, first - len(stop) + 1)) for stop in self._stops]
        end = min((place for place in ends if place >= 0), default=len(text))
        return min(line, end), end
