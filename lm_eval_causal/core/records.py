"""Defines and serialises `Record`: one scored answer, with enough data to redo every analysis without the model."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pkgutil import resolve_name
from typing import Any, Self, TypedDict

import numpy as np
from numpy.typing import NDArray

from lm_eval_causal.core.answer_forms import Ending

Floats = NDArray[np.float64]

FORMAT_VERSION = 4  # of every stored file: records, summaries, logged samples and unfinished work

_NOTEBOOK = "lm_eval_causal.report.render.notebook"  # loaded only when a notebook shows a record
_MATRICES = ("pool_logprobs_bits", "baseline_logprobs_bits")
_OTHER_LISTS = ("option_logprobs_bits", "blind_logprobs_bits", "answer_curve")
# Metadata that marks a `Record` field as one number per answer, or one per token. Tables follow the field order.
_SCALAR = {"kind": "scalar"}
_TRACE = {"kind": "trace"}


class Variant(TypedDict):
    """The model's choice with the options reordered or the prompt reformatted. Options keep their original indices."""

    change: str  # "added", "removed" or "rewritten" for another format, and "" for another order
    order: list[int] | None  # the option in each place, where they were moved
    chosen: int | None  # None for a written answer that states no option
    logprobs_bits: list[float] | None


@dataclass(eq=False, repr=False, kw_only=True, slots=True)  # a run may hold a hundred thousand
class Record:
    """An answer and its metrics. Log-probabilities are in bits, and the metrics of an empty answer are None.

    The answer's **pool** is a set of questions, its own among them, under each of which it is scored. Its **baseline**
    is the prompt with empty fields, or no prompt. docs/metrics.md defines each metric.

    Attributes:
        id: The document's name.
        question: The question's text.
        answer: The answer's text.
        context: The passages that came with the question, as one text.
        cci: Contextual causal influence: how much the answer rests on its own earlier words.
        pmi: The same without the average over the pool: the surprise of the earlier words.
        cci_minus_pmi: Their difference.
        qaci: Question-answer causal influence: the answer's log-probability less that under the baseline.
        qaci_per_token: `qaci` divided by the answer's length.
        qaci_share: `qaci` as a share of the answer's surprise under the baseline.
        logp_with_question_bits: The answer's log-probability under its own prompt.
        logp_without_question_bits: The same under the baseline.
        qaci_pool: `qaci` with the pool's other questions in place of the baseline.
        qaci_pool_share: How specific the answer is to its question: 0 if the model would give it for any question, and
            1 if only for this one.
        copied_share: The share of the answer's three-word runs that stand in its input.
        qaci_context: `qaci` with the prompt without its context in place of the baseline.
        qaci_context_share: `qaci_context` as a share of the answer's surprise without the context.
        unsupported: About how many tokens the context neither holds nor makes more likely.
        reasoning_dependence: 0 if the final answer was settled before the first step, and 1 if only the last does that.
            This and `settled_step` are None where the model is unlikely to give that answer even after all the steps.
        reasoning_gain: The last value of `answer_curve` less its first.
        settled_step: The first k from which `answer_curve` is never more than 1 bit below its end.
        stated_step: The first step, from 1, whose text holds the final answer.
        answer_tokens: The answer's length.
        cci_trace: Each token's part in `cci`. The other traces are likewise.
        pmi_trace: Of `pmi`.
        qaci_trace: Of `qaci`.
        qaci_pool_trace: Of `qaci_pool`.
        qaci_context_trace: Of `qaci_context`.
        unsupported_trace: From 0 to 1: how little the context supports the stretch around each token.
        answer_curve: For k from 0, the final answer's log-probability after only the first k steps of the reasoning.
        step_spans: Where each step lies, in characters of the text that `token_texts` join to.
        final_answer_span: The same for the final answer.
        source_spans: With `attribute`, where each passage or sentence lies in `source_text`.
        source_effects: What the answer loses without each source. None for one that truncation removed.
        source_alone_effects: What the answer gains from each source alone.
        source_traces: Each token's part in `source_effects`.
        top_source: The index of the source with the greatest sum of both effects.
        options: In multiple choice, the text of each option.
        option_labels: What the task scores for each option, such as a letter. None where that is its text.
        right_options: The indices of the right options.
        chosen_option: The index of the option that the model chose, or that its written answer states.
        blind_option: The index of the one that it chose under the blind prompt, which lacks the question.
        option_logprobs_bits: Each option's log-probability under the real prompt.
        blind_logprobs_bits: The same under the blind prompt.
        variants: What the model chose in each other order ("order 1" and so on) and format ("bos" and so on).
        outcome: For a generated answer that the task marks: right, miscredited, misread, wrong, cut_off or no_answer.
        cause: Why a point was lost or miscredited, where that shows, such as "length_limit" or "filter".
        extracted: What the task's filter took from the answer.
        filters: The `outcome`, `cause` and `extracted` under each further filter of the task.
        stated_answer: The final answer that a careful reader would find: an option's label, a number, yes or no.
        stated_span: Where that stands in `answer`.
        forced_answer: What the model answered when the `forced` check made it.
        ending: How a generated answer ended: "length", "stop_string" or "itself". A plain log leaves it "unknown".
        left_out: For each check that could not be made on this document, such as `blind`, the reason why.
        answer_ids: The scored tokens.
        token_texts: The text of each. It is "" for a token that only begins a character, which a later one completes.
        pool_ids: A hash of each question of the pool.
        own_index: The place of the answer's own question among those.
        pool_others: The places of the questions that the pool share compares with.
        pool_logprobs_bits: An array (pool, tokens) of the answer's log-probabilities under each question.
        baseline_logprobs_bits: An array (tokens,) of those under the baseline.
        truncated_prompt: Whether the prompt was cut to fit the model.
        truncated_context: Whether the context was. Its metrics and the attribution are then None.
        visible_start: The first token after any thinking. It is `answer_tokens` where nothing follows the thinking.
        thinking_span: The thinking without its markers, in characters of the text that `token_texts` join to.
        closing_span: The marker that ends the thinking. None where there is none.
        answer_without_thinking: The visible part of a given answer with thinking, since `answer` keeps both parts.
        unfinished_thinking: Whether the answer ended while thinking. The references then meet an empty answer.
        doc_id: The harness's number for the document.
        repeat: Counts the answers to one document, from 0.
        system: Whose answer it is, in a file that holds those of several.
        cluster: Shared by records that share a passage, a source or a topic. Standard errors respect it.
        level: The document's grade, in a graded task.
        references: The right answers.
        scores: Every other number, by its key: `rougeL`, `acc_blind`, a task's own metrics and so on.
        ratings: The user's numbers, such as human ratings.
        chrf_stats: sacreBLEU's statistics, which add up to a corpus score.
        ter_stats: The same for TER.
    """

    id: str
    question: str
    answer: str = ""
    context: str | None = None

    cci: float | None = field(default=None, metadata=_SCALAR)
    pmi: float | None = field(default=None, metadata=_SCALAR)
    cci_minus_pmi: float | None = field(default=None, metadata=_SCALAR)
    qaci: float | None = field(default=None, metadata=_SCALAR)
    qaci_per_token: float | None = field(default=None, metadata=_SCALAR)
    qaci_share: float | None = field(default=None, metadata=_SCALAR)
    logp_with_question_bits: float | None = field(default=None, metadata=_SCALAR)
    logp_without_question_bits: float | None = field(default=None, metadata=_SCALAR)
    qaci_pool: float | None = field(default=None, metadata=_SCALAR)
    qaci_pool_share: float | None = field(default=None, metadata=_SCALAR)
    copied_share: float | None = field(default=None, metadata=_SCALAR)
    qaci_context: float | None = field(default=None, metadata=_SCALAR)
    qaci_context_share: float | None = field(default=None, metadata=_SCALAR)
    unsupported: float | None = field(default=None, metadata=_SCALAR)
    reasoning_dependence: float | None = field(default=None, metadata=_SCALAR)
    reasoning_gain: float | None = field(default=None, metadata=_SCALAR)
    settled_step: int | None = field(default=None, metadata=_SCALAR)
    stated_step: int | None = field(default=None, metadata=_SCALAR)
    answer_tokens: int = field(default=0, metadata=_SCALAR)
    cci_trace: list[float] = field(default_factory=list, metadata=_TRACE)
    pmi_trace: list[float] = field(default_factory=list, metadata=_TRACE)
    qaci_trace: list[float] = field(default_factory=list, metadata=_TRACE)
    qaci_pool_trace: list[float] | None = field(default=None, metadata=_TRACE)
    qaci_context_trace: list[float] | None = field(default=None, metadata=_TRACE)
    unsupported_trace: list[float] | None = field(default=None, metadata=_TRACE)

    answer_curve: list[float] | None = None
    step_spans: list[tuple[int, int]] | None = None
    final_answer_span: tuple[int, int] | None = None

    source_spans: list[tuple[int, int]] | None = None
    source_effects: list[float | None] | None = None
    source_alone_effects: list[float | None] | None = None
    source_traces: list[list[float] | None] | None = None
    top_source: int | None = None

    options: list[str] | None = None
    option_labels: list[str] | None = None
    right_options: list[int] | None = None
    chosen_option: int | None = None
    blind_option: int | None = None
    option_logprobs_bits: list[float] | None = None
    blind_logprobs_bits: list[float] | None = None
    variants: dict[str, Variant] = field(default_factory=dict)
    outcome: str | None = None
    cause: str | None = None
    extracted: str | None = None
    filters: dict[str, dict[str, str | None]] = field(default_factory=dict)
    stated_answer: str | None = None
    stated_span: tuple[int, int] | None = None
    forced_answer: str | None = None
    ending: Ending = "unknown"
    left_out: dict[str, str] = field(default_factory=dict)

    answer_ids: list[int] = field(default_factory=list)
    token_texts: list[str] = field(default_factory=list)
    pool_ids: list[str] = field(default_factory=list)
    own_index: int = 0
    pool_others: list[int] | None = None
    pool_logprobs_bits: Floats = field(default_factory=lambda: np.empty((0, 0)))
    baseline_logprobs_bits: Floats = field(default_factory=lambda: np.empty(0))
    truncated_prompt: bool = False
    truncated_context: bool = False

    visible_start: int = 0
    thinking_span: tuple[int, int] | None = None
    closing_span: tuple[int, int] | None = None
    answer_without_thinking: str | None = None
    unfinished_thinking: bool = False

    doc_id: int | None = None
    repeat: int = 0
    system: str | None = None
    cluster: str | None = None
    level: int | None = None
    references: list[str] = field(default_factory=list)
    scores: dict[str, float | None] = field(default_factory=dict)
    ratings: dict[str, float | None] = field(default_factory=dict)
    chrf_stats: list[float] | None = None
    ter_stats: list[float] | None = None

    def __repr__(self) -> str:
        shown = ("id", "answer", "qaci_pool_share", "qaci", "qaci_share", "cci", "answer_tokens")
        return f"Record({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)}, ...)"

    def _repr_html_(self) -> str | None:
        return resolve_name(f"{_NOTEBOOK}:record_html")(self)

    @property
    def source_text(self) -> str:
        """The text that was split into sources: the context, or where there is none the question."""
        return self.context if self.context and self.context.strip() else self.question

    @property
    def visible_answer(self) -> str:
        """The answer's text without any thinking."""
        return self.answer if self.answer_without_thinking is None else self.answer_without_thinking

    @property
    def final_answer(self) -> str | None:
        """The text that `answer_curve` scores."""
        return "".join(self.token_texts)[slice(*self.final_answer_span)] if self.final_answer_span else None

    @property
    def option_probabilities(self) -> list[float] | None:
        """Each option's share of the probability of all the options, under the real prompt."""
        return option_shares(self.option_logprobs_bits)

    @property
    def blind_probabilities(self) -> list[float] | None:
        """Each option's share of the probability of all the options, under the prompt without the question."""
        return option_shares(self.blind_logprobs_bits)

    def token_at(self, offset: int) -> int:
        """Return the index of the first token that covers character `offset` of the answer's joined token texts.

        Past the last character, this is the number of tokens.
        """
        end = 0
        for index, text in enumerate(self.token_texts):
            end += len(text)
            begins_the_character = not text and end == offset
            if end > offset or begins_the_character:
                return index
        return len(self.token_texts)

    @property
    def is_choice(self) -> bool:
        """Whether this is a multiple-choice record, where options were scored and no text was generated."""
        return self.option_logprobs_bits is not None

    def values(self) -> dict[str, float | None]:
        """Return all of the record's scalar metrics and scores, by metric name."""
        return {**self.scores, **{key: getattr(self, key) for key in SCALAR_KEYS}}

    def under(self, filter_name: str) -> Self:
        """Return a copy with the scores and outcome of the task's filter `filter_name`. "" means the first filter."""
        if not filter_name:
            return self
        suffix = f",{filter_name}"
        scores = {key: value for key, value in self.scores.items() if "," not in key}
        scores |= {key.removesuffix(suffix): value for key, value in self.scores.items() if key.endswith(suffix)}
        changes: dict[str, Any] = {**self.filters.get(filter_name, {}), "scores": scores, "filters": {}}
        return replace(self, **changes)

    def to_dict(self) -> dict[str, Any]:
        """Serialise to strict JSON data, with arrays rounded and each score also copied to the top level."""
        row: dict[str, Any] = {"format_version": FORMAT_VERSION}
        row |= {name: getattr(self, name) for name in FIELD_NAMES}
        row["scores"] = dict(self.scores)  # a task with several filters changes them for each
        for name in _MATRICES:
            row[name] = _rounded(row[name], 4)
        for name in (*TRACE_KEYS, *_OTHER_LISTS):
            row[name] = _rounded(row[name], 6)
        if self.source_traces:
            row["source_traces"] = [_rounded(trace, 4) for trace in self.source_traces]
        return row | {key: value for key, value in self.scores.items() if key not in row and "," not in key}

    @classmethod
    def from_dict(cls, row: Mapping[str, Any]) -> Self:
        """Build a record from the output of `to_dict`. For earlier formats, use `store.legacy.records.read_record`."""
        known = {name: row[name] for name in FIELD_NAMES if name in row}
        for name in ("answer", "answer_ids", "token_texts", "pool_ids", "own_index"):
            known[name] = row[name]  # a row without one of these is damaged
        for name in _MATRICES:
            known[name] = np.asarray(row[name], dtype=np.float64)
        for name in ("source_spans", "step_spans"):
            if known.get(name):
                known[name] = [tuple(span) for span in known[name]]
        for name in ("thinking_span", "closing_span", "final_answer_span", "stated_span"):
            if known.get(name):
                known[name] = tuple(known[name])
        return cls(**known)


class Records(list[Record]):
    """A list of scored answers. In a notebook, it displays first the answers least supported by their context."""

    def _repr_html_(self) -> str | None:
        return resolve_name(f"{_NOTEBOOK}:records_html")(self)


def option_shares(logprobs_bits: list[float] | None) -> list[float] | None:
    """Normalise the options' log2-probabilities into probabilities that add up to 1."""
    if logprobs_bits is None:
        return None
    return np.exp2(logprobs_bits - np.logaddexp2.reduce(logprobs_bits)).tolist()


def _rounded(values: Any, decimals: int) -> list[Any] | None:
    return None if values is None else np.round(values, decimals).tolist()


FIELD_NAMES = tuple(item.name for item in fields(Record))
SCALAR_KEYS = tuple(item.name for item in fields(Record) if item.metadata == _SCALAR)
TRACE_KEYS = tuple(item.name for item in fields(Record) if item.metadata == _TRACE)
CURVE_KEYS = ("answer_curve", "step_spans")
SOURCE_KEYS = ("source_spans", "source_effects", "source_alone_effects", "source_traces", "top_source")


def by_document(records: Iterable[Record]) -> list[list[Record]]:
    """Group scored answers by document. A group has several answers if the task samples repeatedly."""
    repeats = defaultdict(list)
    for record in records:
        repeats[record.system, record.id].append(record)
    return list(repeats.values())
