"""The metric protocol: a metric declares its output scores, sends queries to the model, and computes the scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from lm_eval_causal.core.errors import LeftOut
from lm_eval_causal.core.examples import Example, Reply
from lm_eval_causal.core.keys import Key
from lm_eval_causal.core.questions import NO_PROMPT, Ids, Question
from lm_eval_causal.core.records import FIELD_NAMES, Floats, Record, Variant
from lm_eval_causal.core.settings import Settings
from lm_eval_causal.grading.reader import read_answer


class Query(NamedTuple):
    """A request for the log-probability of each `target` token after `prompt` and `prefix`, all of any length."""

    prompt: Question  # the document's question, or a modified version of it
    prefix: Ids  # fed after the prompt, and not scored: an answer's first steps, say
    target: Ids  # scored: the answer, a part of it, or any other tokens


class Continuation(NamedTuple):
    """A request to continue generating after the example's prompt and `prefix`. The result is a `Reply`."""

    prefix: Ids
    most_tokens: int


# A metric may also send an `Example` as a query: the model then picks one of its options, or generates an answer.
Queries = Mapping[str, Sequence[Query | Continuation | Example]]  # in groups that the metric names
Bits = Mapping[str, Sequence[Floats]]  # the result of each `Query`: the log2-probability of each token
Replies = Mapping[str, Sequence[Reply]]  # the result of each `Example`
Values = dict[str, Any]  # by metric name, or by the name of a `Record` field


@dataclass(frozen=True)
class Case:
    """The input to a metric for one example: the model's reply, and the prompts as the model saw them (truncated)."""

    reply: Reply  # the model's reply to the unmodified example
    record: Record  # with the answer's text and tokens
    settings: Settings
    own: Question
    pool: Sequence[Question] = ()
    baseline: Question = NO_PROMPT
    encode: Callable[[str], Ids] | None = None  # gives the tokens of a text that continues the answer
    is_seq2seq: bool = False
    think_end: str = ""  # the user's `think_end_token`, where that is a text

    @property
    def example(self) -> Example:
        """The unmodified example."""
        return self.reply.example

    @property
    def answer(self) -> Ids:
        """The answer's tokens."""
        return tuple(self.record.answer_ids)

    def answer_under(self, *prompts: Question) -> list[Query]:
        """Build one query for each of `prompts`, to score the whole answer after that prompt."""
        answer = self.answer
        return [Query(prompt, (), answer) for prompt in prompts]

    def changed(self, check: str, change: Callable[..., Example], *arguments: Any) -> list[Example]:
        """Call `change(*arguments)` to build a modified example, and return it in a list. If that raises `LeftOut` (not
        applicable), record the reason under the name `check` and return [].
        """
        try:
            return [change(*arguments)]
        except LeftOut as reason:
            self.record.left_out[check] = str(reason)
            return []


class Metric(Protocol):
    """The interface of a metric: a module or an object that defines `KEYS`, `queries` and `compute`."""

    @property
    def KEYS(self) -> Sequence[Key]:
        """The definitions of the scores that `compute` may return. `compute` may also return any field of `Record`."""

    def queries(self, case: Case) -> Queries:
        """Return the queries for the model, or none if the metric does not apply. Duplicates are computed once."""

    def compute(self, case: Case, results: Any, /) -> Values:
        """Compute the metric's values from the model's results for `queries`: log2-probabilities or replies. A query
        with no tokens to score has an empty array.
        """


def store_values(metric: Metric, values: Values, record: Record) -> None:
    """Put a metric's values into a record. Raises `KeyError` for a score that the metric does not declare."""
    for name, value in values.items():
        if name in FIELD_NAMES:
            setattr(record, name, value)
        elif any(key.match(name) for key in metric.KEYS):
            record.scores[name] = value
        else:
            declared = ", ".join(key.name for key in metric.KEYS)
            raise KeyError(f"A metric returned {name!r}, but its KEYS declare only: {declared}.")


def chosen_option(reply: Reply) -> int | None:
    """Return the original index of the option that a reply chooses or states in its text, or None."""
    example = reply.example
    if example.choices:
        place = reply.option
    elif (
        example.form and example.form.options and (stated := read_answer(reply.text, example.form, reply.ending).stated)
    ):
        place = example.labels.index(stated.text)
    else:
        return None
    return example.order[place] if example.order and example.labels_stay else place


def variant_of(reply: Reply) -> Variant:
    """Summarise the model's choice on a reordered or reformatted example, for `Record.variants`."""
    example = reply.example
    bits = reply.option_bits if example.choices else None
    if bits and example.order and example.labels_stay:
        bits = [bits[place] for place in np.argsort(example.order)]
    return Variant(
        change=example.change,
        order=list(example.order) if example.order else None,
        chosen=chosen_option(reply),
        logprobs_bits=bits and [round(value, 6) for value in bits],
    )
