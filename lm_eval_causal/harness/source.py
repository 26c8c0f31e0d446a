"""Defines `Source`, which bundles a document with its task and model, for building original and modified prompts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.examples import Choices, TextQuery
from lm_eval_causal.harness.documents import BAD_DATA_REMEDY, OPTION_PROMPTS, Document, item_of, name_of, scored_options
from lm_eval_causal.harness.judging import choice_rule, right_options
from lm_eval_causal.harness.prompting import PromptBuilder
from lm_eval_causal.items.blind import Blinder
from lm_eval_causal.items.emptying import Emptied
from lm_eval_causal.items.fields import Doc
from lm_eval_causal.items.interventions import Interventions
from lm_eval_causal.items.options import option_texts
from lm_eval_causal.items.tokens import Encode


@dataclass(frozen=True, eq=False)
class Source:
    """A document with its task and model. It caches work that the document's original and modified prompts share.

    Attributes:
        prompts: Builds the task's prompts.
        document: The document.
        lm: The harness's model, for its tokenizer and its chat template.
        blinder: Finds the options in the task's prompts. None where those cannot be changed.
        labels: The labels that its prompt lists, where the model writes its answer.
    """

    prompts: PromptBuilder
    document: Document
    lm: Any
    blinder: Blinder | None
    labels: Sequence[str] = ()

    @property
    def encode(self) -> Encode:
        """The function that turns an option and its prompt into the model's token ids."""
        return self.lm.encode_text_query

    @cached_property
    def fewshot(self) -> Sequence[Doc]:
        """The document's few-shot examples."""
        return self.prompts.fewshot.examples(self.document, self.document)

    @cached_property
    def interventions(self) -> Interventions | None:
        """Builds this document's question-less or reordered prompts. None if its options contain the question."""
        if OPTION_PROMPTS in self.document.fields or self.blinder is None:
            return None
        real = Emptied.nothing(item_of(self.prompts.task, self.document, self.labels), self.blinder.finder)
        return Interventions(self.blinder, real, self.fewshot, self.prompts.around)

    def choices(self, queries: Sequence[TextQuery], majority: int | None) -> Choices:
        """Build the document's `Choices` from its requests. `majority` is the index of the majority-class option."""
        task = self.prompts.task
        if task.OUTPUT_TYPE == "loglikelihood":
            target = [queries[0].continuation.strip()]
            return Choices(labels=target, texts=target, right=[0], queries=queries, rule="target")
        labels = scored_options(task, self.document)
        _check_empty_options(task, self.document, queries[: len(labels)], self.encode)
        real = self.interventions and self.interventions.real
        return Choices(
            labels=labels,
            texts=option_texts(real.item, real.listing) if real else labels,
            right=right_options(task, self.document.doc, labels),
            queries=queries,
            rule=choice_rule(task),
            majority=majority,
        )


def _check_empty_options(task: Any, document: Document, queries: Sequence[TextQuery], encode: Encode) -> None:
    """Raise `InputError` if an option has no tokens. An empty option after a delimiter is valid, as in the harness."""
    for number, query in enumerate(queries, 1):
        if not query.continuation.strip():
            try:
                encode(query)
            except InputError:
                raise InputError(
                    f"Option {number} of {name_of(task, document)} is empty, so it has no token to score. "
                    + BAD_DATA_REMEDY
                ) from None
