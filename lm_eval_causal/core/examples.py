"""An `Example`: one document, as every entry point hands it to the pipeline."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from lm_eval_causal.core.questions import Question
from lm_eval_causal.core.sources import Sources

# Where an answer's text comes from, which says whether its leading space may have been lost:
#   typed    a user's own text, which lacks the space that the model would write first
#   decoded  a logged generation, whose leading space a SentencePiece tokenizer drops when it decodes
#   exact    an option of a task, which is scored just as the harness wrote it
Spacing = Literal["typed", "decoded", "exact"]


class GivenText(NamedTuple):
    """An answer that the model scores, but does not write."""

    shown: str  # what the record holds
    scored: str  # the same, with any spaces around it that count
    spacing: Spacing = "typed"


class TextQuery(NamedTuple):
    """A continuation to score after a whole prompt. Both are tokenised and cut as the harness does it."""

    prompt: str
    continuation: str


class Audit(NamedTuple):
    """The changed prompts of a multiple-choice document: "blind", and one for each key `acc_without_FIELD`."""

    prompts: Mapping[str, str]  # those that passed every check
    left_out: Mapping[str, str]  # the reason, for each of the others
    is_own_example: bool | None = None  # whether its few-shot examples include itself. None without examples


@dataclass(frozen=True, kw_only=True)
class Choices:
    """The options of a multiple-choice document. A log-likelihood task's target is a single option.

    Attributes:
        labels: What the task scores for each option: its text, or a letter.
        texts: The text of each option. Behind letters, it is the text that the prompt shows.
        right: The indices of the right options.
        queries: The task's own requests. There is one for each option, and for `acc_mutual_info` a second set.
        rule: The accuracy that decides which option is chosen: acc, acc_norm, acc_bytes or acc_mutual_info.
        judge: The task's own metrics, from each query's natural-log probability and whether it is the greedy text.
        accuracies: The names of those metrics that are accuracies.
        audit: Returns its changed prompts, which are built on the first call. None in a log-likelihood task.
        majority: The option that is most often right, where all the documents have the same labels.
    """

    labels: Sequence[str]
    texts: Sequence[str]
    right: Sequence[int]
    queries: Sequence[TextQuery]
    rule: str = "acc"
    judge: Callable[[Sequence[tuple[float, bool]]], Mapping[str, Any]]
    accuracies: Collection[str] = ()
    audit: Callable[[], Audit] | None = None
    majority: int | None = None

    def choose(self, logprobs: Sequence[float]) -> int:
        """The index of the option that `rule` chooses, from the log-probability of each of `queries`."""
        count = len(self.labels)
        scores = np.array(logprobs[:count])
        if self.rule == "acc_mutual_info":
            scores = scores - logprobs[count:]
        elif self.rule in ("acc_norm", "acc_bytes"):
            lengths = [len(label if self.rule == "acc_norm" else label.encode()) for label in self.labels]
            with np.errstate(divide="ignore"):  # as in the harness, an empty option is never chosen
                scores = scores / lengths
        return int(scores.argmax())

    def as_answer(self, index: int) -> GivenText:
        """An option as an answer to score. As in the harness, blanks that end the prompt count as its first ones."""
        prompt, continuation = self.queries[index]
        return GivenText(continuation.strip(), prompt[len(prompt.rstrip()) :] + continuation, "exact")


@dataclass(frozen=True, kw_only=True)
class Example:
    """A document and its answer, which is given, chosen among options, or else generated.

    Attributes:
        id: The document's name.
        question: Its fields with their roles, and how they render.
        given: The answer, where the user gave one.
        choices: The options, where the model is to choose one.
        references: The right answers, for ROUGE-L and the like. None where the job has no such metrics.
        cluster: Shared by documents that are not independent. None leaves it to the context or the question.
        level: Its grade, in a graded task.
        system: Whose answer `given` is.
        ratings: The user's own numbers about the answer, by name.
        sources: The passages or sentences to attribute the answer to.
        doc_id: The harness's number for the document.
        repeat: Counts the answers to one document, from 0.
        draw: When sampling, this gives examples with the same question different answers.
        pool: The questions of its pool, where they are worded for this example, as under its own few-shot examples.
    """

    id: str
    question: Question
    given: GivenText | None = None
    choices: Choices | None = None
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
