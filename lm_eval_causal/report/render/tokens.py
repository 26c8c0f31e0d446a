"""How an answer's tokens are coloured, in the report and in a notebook."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lm_eval_causal.core.records import Record

BLUE = "66, 139, 212"
ORANGE = "233, 132, 50"
PURPLE = "140, 112, 214"
RED = "226, 88, 88"
NOTICEABLE_BITS = 2  # a piece of context is listed if it adds this many bits × sqrt(tokens), as noise grows
BRIGHTEST_BITS = 8  # a piece of context is fully highlighted if it adds this many bits × sqrt(tokens)
STRONGEST = 0.62  # the opacity of a full colour, on which black text is still easy to read
_FULL_COLOUR = 95  # token values from this percentile up get the full colour


@dataclass(frozen=True)
class Colouring:
    """One way to colour an answer's tokens."""

    trace: str  # the field of `Record` that holds the per-token values
    label: str
    caption: str
    above: str = BLUE  # the colour of values above 0
    below: str | None = ORANGE  # None: there are no values below 0
    span: tuple[float, float] | None = None  # the values for no and for full colour, if they are not in bits

    @property
    def unit(self) -> str:
        return "" if self.span else " bits"

    def values(self, record: Record, starts: Sequence[int]) -> list[float]:
        """Merge the values of tokens that together form one character. `starts` has the first index of each group.
        Values in bits are added, and other values are averaged.
        """
        trace = getattr(record, self.trace)
        if len(trace) == len(starts):
            return list(trace)
        return (np.add.reduceat(trace, starts) / (np.diff([*starts, len(trace)]) if self.span else 1)).tolist()

    def fraction(self, value: float, scale: float) -> float:
        return max(value - self.span[0], 0) / (self.span[1] - self.span[0]) if self.span else value / scale

    def colour(self, fraction: float) -> str:
        return f"rgba({self.below if fraction < 0 else self.above}, {STRONGEST * min(abs(fraction), 1):.3f})"


UNSUPPORTED = Colouring(
    "unsupported_trace",
    "Unsupported",
    "The redder a stretch, the less the passages support it. Check the underlined words first. An underline can miss "
    "an error that is made of the passages' own words, such as a dropped “not”, and it can mark a mere paraphrase.",
    RED,
    None,
    (0.3, 0.7),
)
_COLOURINGS = (
    UNSUPPORTED,
    Colouring(
        "qaci_context_trace",
        "Context QACI",
        "The context made the blue tokens more likely and the orange ones less.",
    ),
    Colouring(
        "qaci_pool_trace",
        "Pool QACI",
        "Against other questions, this one made the blue tokens more likely and the orange ones less.",
    ),
    Colouring(
        "qaci_trace",
        "QACI",
        "Against the baseline prompt, this one made the blue tokens more likely and the orange ones less.",
    ),
    Colouring(
        "cci_trace",
        "CCI",
        "The darker a token, the more surprising were the words before it. CCI builds up, so look for where it jumps.",
        PURPLE,
        None,
    ),
)


def colourings(records: Sequence[Record]) -> list[Colouring]:
    """List the colour schemes, one per token-level metric, that any of `records` has values for, default first."""
    return [one for one in _COLOURINGS if any(getattr(record, one.trace) is not None for record in records)]


def whole_characters(record: Record) -> tuple[list[str], list[int]]:
    """Merge each token that ends mid-character with the next. Returns the new texts and their first token indices."""
    texts = record.token_texts
    starts = [place for place in range(len(texts)) if place == 0 or texts[place - 1]]
    return [texts[end - 1] or "\ufffd" for end in [*starts[1:], len(texts)][: len(starts)]], starts


def full_colour(traces: Iterable[Sequence[float]]) -> float:
    """Choose the top of the colour scale: the token value that gets the strongest colour."""
    sizes = np.abs([value for trace in traces for value in trace] or [0])
    return max(float(f"{np.percentile(sizes, _FULL_COLOUR):.2g}"), 0.1)
