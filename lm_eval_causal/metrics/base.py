"""What a metric is: it declares its keys, asks for log-probabilities, and turns those into its keys' values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from lm_eval_causal.core.examples import Example, TextQuery
from lm_eval_causal.core.questions import NO_PROMPT, Ids, Question
from lm_eval_causal.core.records import FIELD_NAMES, Floats, Record
from lm_eval_causal.core.settings import Settings


class Query(NamedTuple):
    """Asks for the log-probability of each token of `target`. All three parts may have any length."""

    prompt: Question  # any intervention on the document
    prefix: Ids  # fed after the prompt, and not scored: an answer's first steps, say
    target: Ids  # scored: the answer, a part of it, or any other tokens


Queries = Mapping[str, Sequence[Query | TextQuery]]  # in groups that the metric names
Bits = Mapping[str, Sequence[Floats]]  # for each of those, the log2-probability of each token
Values = dict[str, Any]  # by key


@dataclass(frozen=True)
class Key:
    """One thing that a metric computes. It goes into the `Record` field of its name, or else into `Record.scores`."""

    name: str  # a * at its start or end stands for any text
    label: str = ""  # for tables and plots. A key without one is a detail, such as a trace, and is in no table
    unit: str = ""
    meaning: str = ""  # a sentence for the report's glossary
    higher_is_better: bool | None = None  # None: it describes a model, and neither direction is worse
    column: int | None = None  # its place among the columns that a ranking shows; exports hold every key
    needs_context: bool = False  # a run without contexts leaves it out of its table
    needs_reasoning: bool = False  # likewise, a run with no thinking and no `final_answer`
    by_level: bool = False  # whether graded tasks report it for each level
    bounds: tuple[float, float] = (-math.inf, math.inf)  # the range of its values, which its intervals keep to

    def covers(self, name: str) -> bool:
        """Whether this declares the key `name`."""
        start, star, end = self.name.partition("*")
        return name.startswith(start) and name.endswith(end) if star else name == self.name


@dataclass(frozen=True)
class Case:
    """What a metric is given for one example. The questions are as the model sees them, after any truncation."""

    example: Example
    record: Record  # with the answer's text and tokens, except for a metric of options, which runs before the choice
    settings: Settings
    own: Question
    pool: Sequence[Question] = ()
    baseline: Question = NO_PROMPT
    # For a metric of options, by the groups of its queries: whether greedy decoding would write each continuation.
    greedy: dict[str, list[bool]] = field(default_factory=dict)

    @property
    def answer(self) -> Ids:
        """The answer's tokens."""
        return tuple(self.record.answer_ids)

    def answer_under(self, *prompts: Question) -> list[Query]:
        """The usual queries: the whole answer, under each of `prompts`."""
        answer = self.answer
        return [Query(prompt, (), answer) for prompt in prompts]


class Metric(Protocol):
    """A module or an object with these three names."""

    @property
    def KEYS(self) -> Sequence[Key]:
        """All that `compute` may return."""

    def queries(self, case: Case) -> Queries:
        """What it needs to know. What several metrics ask for is computed once. Empty where it does not apply."""

    def compute(self, case: Case, bits: Bits) -> Values:
        """Its values. A field that is left out stays None. An empty target has an array with no tokens."""


def store_values(metric: Metric, values: Values, record: Record) -> None:
    """Put what a metric computed into a record. Raises `KeyError` for a key that the metric does not declare."""
    for name, value in values.items():
        if not any(key.covers(name) for key in metric.KEYS):
            declared = ", ".join(key.name for key in metric.KEYS)
            raise KeyError(f"A metric returned {name!r}, but its KEYS declare only: {declared}.")
        if name in FIELD_NAMES:
            setattr(record, name, value)
        else:
            record.scores[name] = value
