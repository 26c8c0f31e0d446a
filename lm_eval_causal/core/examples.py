"""Defines `Example`, one document with its question and answer, which is the input of the scoring pipeline."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from lm_eval_causal.core.answer_forms import AnswerForm, Ending
from lm_eval_causal.core.errors import LeftOut
from lm_eval_causal.core.questions import Ids, Question
from lm_eval_causal.core.sources import Sources

# Where an answer's text comes from, which says whether its leading space may have been lost:
#   typed    a user's own text, which lacks the space that the model would write first
#   decoded  a logged generation, whose leading space a SentencePiece tokenizer drops when it decodes
#   exact    an option of a task, which is scored just as the harness wrote it
Spacing = Literal["typed", "decoded", "exact"]

CHOICE_RULES = ("acc", "acc_norm", "acc_bytes", "acc_mutual_info")  # a task chooses by the first that it reports
_NO_TASK = "it does not come from a task of the harness"


class GivenText(NamedTuple):
    """An answer supplied by the user or the task, whose log-probability is computed instead of generating one."""

    shown: str  # what the record holds
    scored: str  # the same, with any spaces around it that count
    spacing: Spacing = "typed"


class TextQuery(NamedTuple):
    """Request to score a continuation after a prompt. Both are tokenised and truncated as in the harness."""

    prompt: str
    continuation: str


def chosen_by(rule: str | None, labels: Sequence[str], logprobs: Sequence[float]) -> int:
    """Return the index of the option that the harness chooses under the metric `rule`, one of `CHOICE_RULES`."""
    count = len(labels)
    scores = list(logprobs[:count])
    if rule == "acc_mutual_info" and count < len(logprobs):
        scores = [score - alone for score, alone in zip(scores, logprobs[count:], strict=True)]
    elif rule in ("acc_norm", "acc_bytes"):  # as in the harness, an empty option is never chosen
        lengths = [len(label if rule == "acc_norm" else label.encode()) for label in labels]
        scores = [score / length if length else -math.inf for score, length in zip(scores, lengths, strict=True)]
    return int(np.argmax(scores)) if math.isnan(sum(scores)) else scores.index(max(scores))


@dataclass(frozen=True, kw_only=True)
class Choices:
    """The options of a multiple-choice document. A log-likelihood task's target is a single option.

    Attributes:
        labels: What the task scores for each option: its text, or a letter.
        texts: The text of each option. If letters are scored, this is the text that the prompt shows after each.
        right: The indices of the right options.
        queries: The task's own requests. There is one for each option, and for `acc_mutual_info` a second set.
        rule: The metric that decides which option is chosen: acc, acc_norm, acc_bytes or acc_mutual_info. In a
            log-likelihood task it is "target".
        majority: The option that is most often right, where all the documents have the same labels.
        edit_prompt: A change that no text can express. It takes an option's index, and the tokens of its prompt.
    """

    labels: Sequence[str]
    texts: Sequence[str]
    right: Sequence[int]
    queries: Sequence[TextQuery]
    rule: str = "acc"
    majority: int | None = None
    edit_prompt: Callable[[int, Ids], Ids] | None = None

    def choose(self, logprobs: Sequence[float]) -> int:
        """Return the chosen option's index, from the log-probability of each of `queries`."""
        return chosen_by(self.rule, self.labels, logprobs)

    def after(self, prompt: str) -> Self:
        """Return a copy whose options are scored after `prompt` instead."""
        own = [TextQuery(prompt, query.continuation) for query in self.queries[: len(self.labels)]]
        return replace(self, queries=[*own, *self.queries[len(own) :]])

    def as_answer(self, index: int) -> GivenText:
        """Return option `index` as an answer to score, preceded by the prompt's trailing spaces as in the harness."""
        prompt, continuation = self.queries[index]
        return GivenText(continuation.strip(), prompt[len(prompt.rstrip()) :] + continuation, "exact")


@dataclass(frozen=True, kw_only=True)
class Example:
    """A document and its answer, which is given, chosen among options, or else generated.

    The methods that change an example raise `LeftOut` where the change cannot be made, or did not take effect. An
    example from a user's own rows has no task, so only the subclass in `harness/examples.py` can make them.

    Attributes:
        id: The item's id, which is the same in every run and every kind of log.
        question: Its fields with their roles, and how they render.
        given: The answer, where the user gave one.
        choices: The options, where the model is to choose one.
        form: The form of answer that it asks for, where the model generates an answer that the task grades.
        checks: The names of the checks to run on it, such as "blind" or "order".
        order: Where a check has moved its options: for each place, the option's index in the document.
        labels_stay: Whether the moved options are scored by their labels, and so by place, rather than by their texts.
        change: Whether a check has "added" or "removed" a prompt feature, such as BOS, or "rewritten" its options.
        references: The right answers, for ROUGE-L and the like. None where the job has no such metrics.
        cluster: Shared by documents that are not independent. None leaves it to the context or the question.
        level: Its level, in a task whose documents are graded by level.
        system: The name of the system that wrote the `given` answer.
        ratings: The user's own numbers about the answer, by name.
        sources: The passages or sentences to attribute the answer to.
        doc_id: The harness's number for the document.
        repeat: Counts the answers to one document, from 0.
        draw: When sampling, this gives examples with the same question different answers.
        pool: The questions to score its answer under, if rendered for this example, e.g. with its few-shot examples.
    """

    id: str
    question: Question
    given: GivenText | None = None
    choices: Choices | None = None
    form: AnswerForm | None = None
    checks: Collection[str] = ("blind",)
    order: Sequence[int] | None = None
    labels_stay: bool = True
    change: str = ""
    references: Sequence[str] | None = None
    cluster: str | None = None
    level: int | None = None
    system: str | None = None
    ratings: Mapping[str, float | None] = field(default_factory=dict)
    sources: Sources | None = None
    doc_id: int | None = None
    repeat: int = 0
    draw: str | int = 0
    pool: Sequence[Question] | None = None

    @property
    def is_generated(self) -> bool:
        """Whether the model writes the answer."""
        return self.given is None and self.choices is None

    @property
    def labels(self) -> Sequence[str]:
        """Each option's label, or its text if it has no label. Empty if the example has no options."""
        if self.choices:
            return self.choices.labels
        return list(self.form.options) if self.form else []

    @property
    def option_texts(self) -> Sequence[str]:
        """The text of each option. Empty where it has no options."""
        if self.choices:
            return self.choices.texts
        return list(self.form.options.values()) if self.form else []

    @property
    def removable_fields(self) -> Sequence[str]:
        """The names of the prompt fields (such as a passage) that can be emptied one at a time, as an ablation."""
        return ()

    @property
    def is_own_example(self) -> bool | None:
        """Whether the item appears among its own few-shot examples. None if it has no few-shot examples."""
        return None

    def without(self, field: str | None = None) -> Self:
        """Return a copy with one question field emptied, or by default all. The options stay in the prompt."""
        raise LeftOut(_NO_TASK)

    def reordered(self, order: Sequence[int]) -> Self:
        """Return a copy with the options reordered under fixed labels. `order[i]` is the option at position i."""
        raise LeftOut(_NO_TASK)

    def reformatted(self, name: str) -> Self:
        """Return a copy with one format change (`metrics/formats.py`) made to the prompt and few-shot examples."""
        raise LeftOut(_NO_TASK)

    def with_prompt(self, prompt: str) -> Self:
        """Return a copy of the example that uses `prompt` as its whole prompt."""
        question = replace(self.question, render=lambda _: prompt, render_option=None)
        return replace(self, question=question, choices=self.choices and self.choices.after(prompt), pool=None)

    def grade(self, reply: "Reply") -> Mapping[str, float]:
        """Compute the task's accuracy metrics for a model reply. Names end in ",FILTER" for filters after the first."""
        return {}


@dataclass(frozen=True)
class Reply:
    """The model's response to an example: a choice among its options, or a generated text.

    Attributes:
        example: The example, which may be a changed one.
        text: The visible answer, with the spaces around it. Empty for a choice.
        prompt: The prompt as the model read it, where it generated the answer.
        ending: How a generated text ended.
        likelihoods: For each of `Choices.queries`: its natural-log probability, and whether it is the greedy text.
    """

    example: Example
    text: str = ""
    prompt: str | None = None
    ending: Ending = "unknown"
    likelihoods: Sequence[tuple[float, bool]] = ()

    @property
    def option(self) -> int:
        """The index of the option that the model chose, under the task's metric (such as `acc` or `acc_norm`)."""
        assert self.example.choices
        return self.example.choices.choose([logprob for logprob, _ in self.likelihoods])

    @property
    def option_bits(self) -> list[float]:
        """Each option's log2-probability."""
        assert self.example.choices
        return [logprob / math.log(2) for logprob, _ in self.likelihoods[: len(self.example.choices.labels)]]

    @cached_property
    def grades(self) -> Mapping[str, float]:
        """This reply's scores under the task's accuracy metrics, by metric name."""
        return self.example.grade(self)
