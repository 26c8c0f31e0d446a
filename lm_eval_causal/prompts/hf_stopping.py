"""Reproduces where the harness's `hf` model ends an answer, and which text it returns."""

from collections import defaultdict
from collections.abc import Sequence

from lm_eval_causal.core.hf_decoding import HFDecoding
from lm_eval_causal.prompts.codec import Codec
from lm_eval_causal.prompts.stopping import StopRule
from lm_eval_causal.text.thinking import Answer, Markers

_EXTRA_LOOKBACK = 2  # `hf` searches the last n + 2 tokens for a stop string of n tokens


class HFStopRule(StopRule):
    """Stops as the harness's `hf` model does at batch size 1: at any stop string, even at the start or in thinking.

    Thinking is removed from the response only at a named `think_end_token`. Other thinking is still marked in the
    record, for our metrics.

    Args:
        codec: The model's tokenizer.
        decoding: The generation settings.
        opened: As in `StopRule`.
        start: For an encoder-decoder model, its decoder's first token and any forced one. The model writes the latter.
        encoder_tokens: The length of such a model's prompt. `hf` skips as many of the decoder's tokens when it looks
            for stop strings, as though the answer followed the prompt.
    """

    def __init__(
        self,
        codec: Codec,
        decoding: HFDecoding,
        opened: Markers | None = None,
        start: Sequence[int] = (),
        encoder_tokens: int = 0,
    ) -> None:
        super().__init__(codec, decoding, opened)
        tokenizer = codec.tokenizer
        special = codec.vocabulary.special
        eos_text = [] if tokenizer.eos_token_id is None else [tokenizer.decode(tokenizer.eos_token_id)]
        self._until = [stop for stop in dict.fromkeys([*decoding.stop, *eos_text]) if stop]
        self._tokenizer = tokenizer
        self._think_end = decoding.think_end
        self._start = list(start)
        self._skipped = max(0, encoder_tokens - 1)  # the decoder's start token is fed, not generated

        self.model_eos_ids = set(decoding.eos_ids)
        self.eos_ids = self.model_eos_ids | {special[stop] for stop in self._until if stop in special}
        self.stops = [stop for stop in self._until if stop not in special]
        self.reads_text = True
        self.waits_for = ()
        self._stops_by_lookback: dict[int, list[str]] = defaultdict(list)
        for stop in [*self._until, ""] if decoding.has_empty_stop else self._until:
            lookback = len(tokenizer.encode(stop, add_special_tokens=False)) + _EXTRA_LOOKBACK
            self._stops_by_lookback[lookback].append(stop)

    def reached(self, ids: Sequence[int]) -> bool:
        return ids[-1] in self.model_eos_ids or self._at_stop_string(ids)

    def ended_beams(self, beams: Sequence[Sequence[int]]) -> list[bool]:
        """Say whether each beam has ended. Like `hf`, end all beams when the best one contains a stop string."""
        return [self._at_stop_string(beams[0])] * len(beams)

    def response(self, ids: Sequence[int]) -> str:
        """Decode `ids`, which end where generation ended, to the text that the harness's `hf` model would return."""
        text, _, _ = self._after_thinking([*self._start[:1], *ids])
        for stop in self._until:
            text = text.partition(stop)[0]
        return text

    def trim(self, ids: Sequence[int]) -> Answer:
        """Cut generated `ids` to the text that the harness's `hf` model would return, and the tokens to score for it.
        `ids` must end where generation ended.
        """
        written = [*self._start[:1], *ids]
        response = self.response(ids)
        _, first_token, first_character = self._after_thinking(written)

        end = len(written) - 1 if written[-1] in self.eos_ids else len(written)
        while end > first_token and len(self._decode(written[first_token:end])) > first_character + len(response):
            end -= 1
        kept = written[len(self._start) : end]
        text = self._text(kept)
        split = self._final_split(text, hit_length_limit=not self.reached(ids))
        if split is None:
            return Answer(tuple(kept) if text.strip() else (), response)
        answer = self._answer(kept, response, split)
        if first_token or (isinstance(self._think_end, str) and self._think_end in self._decode(written)):
            return answer
        return answer._replace(without_thinking=self._without_markers(text[split.visible_start :]))

    def _at_stop_string(self, ids: Sequence[int]) -> bool:
        for lookback, stops in self._stops_by_lookback.items():
            tail = self._tokenizer.decode(list(ids[max(self._skipped, len(ids) - lookback) :]))
            if any(stop in tail for stop in stops):
                return True
        return False

    def _after_thinking(self, ids: list[int]) -> tuple[str, int, int]:
        """Decode the text after the last `think_end_token`. Also returns the index of the first token decoded, and the
        number of characters then dropped from the start.
        """
        think_end = self._think_end
        first_token = 0
        if isinstance(think_end, int) and think_end in ids:
            first_token = len(ids) - ids[::-1].index(think_end)
        text = self._decode(ids[first_token:])
        if isinstance(think_end, int):
            rest = text.lstrip()
        elif think_end:
            rest = text.split(think_end)[-1].lstrip()
        else:
            rest = text
        return rest, first_token, len(text) - len(rest)

    def _decode(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=True)
