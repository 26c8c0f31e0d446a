"""A task's document as an `Example`: its options, the changes that checks make to it, and how the task grades it."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any, Self

import numpy as np
from lm_eval.api.task import ConfigurableTask

from lm_eval_causal.core.errors import InputError, LeftOut
from lm_eval_causal.core.examples import Choices, Example, Reply, TextQuery
from lm_eval_causal.harness.documents import (
    BAD_DATA_REMEDY,
    OPTION_PROMPTS,
    Document,
    item_of,
    name_of,
    scored_options,
)
from lm_eval_causal.harness.prompting import PromptBuilder
from lm_eval_causal.items import reasons
from lm_eval_causal.items.emptying import Emptied
from lm_eval_causal.items.fields import Doc
from lm_eval_causal.items.interventions import Interventions
from lm_eval_causal.items.options import option_texts
from lm_eval_causal.items.tokens import Encode, check_tokens

_RULES = ("acc", "acc_norm", "acc_bytes", "acc_mutual_info")
_IMPOSSIBLE = -100.0  # nats


def choice_rule(task: Any) -> str:
    """The accuracy whose choice is scored: the plain one, unless the task reports only another."""
    return next((rule for rule in _RULES if rule in task.own_metrics), "acc")


@dataclass(frozen=True, eq=False)
class Source:
    """A document in its task. An example and all its changed versions share this, so each part is worked out once.

    Attributes:
        prompts: Builds the harness's own prompts.
        document: The document.
        encode: Turns an option and its prompt into the model's tokens.
    """

    prompts: PromptBuilder
    document: Document
    encode: Encode

    @cached_property
    def fewshot(self) -> Sequence[Doc]:
        """The document's few-shot examples."""
        return self.prompts.fewshot.examples(self.document, self.document)

    @cached_property
    def interventions(self) -> Interventions | None:
        """What builds the changed prompts. None where the options hold the question."""
        if OPTION_PROMPTS in self.document.fields:
            return None
        blinder = self.prompts.task.documents.blinder
        real = Emptied.nothing(item_of(self.prompts.task, self.document), blinder.finder)
        return Interventions(blinder, real, self.fewshot, self.prompts.around)

    def choices(self, queries: Sequence[TextQuery], majority: int | None) -> Choices:
        """Describe the options, from the requests that the harness would make and from `majority_option`."""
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
            right=_right_options(task, self.document.doc, labels),
            queries=queries,
            rule=choice_rule(task),
            majority=majority,
        )


@dataclass(frozen=True, kw_only=True)
class TaskExample(Example):
    """An example of a harness task.

    Attributes:
        source: Its document.
        order: Where its options were moved: for each of them, its index in the document.
    """

    source: Source
    order: Sequence[int] | None = None

    @property
    def removable_fields(self) -> Sequence[str]:
        return self.source.interventions.blinder.single_fields if self.source.interventions else ()

    @property
    def is_own_example(self) -> bool | None:
        source = self.source
        if not source.fewshot:
            return None
        return source.interventions.is_own_example() if source.interventions else source.document.doc in source.fewshot

    def without(self, field: str | None = None) -> Self:
        interventions = self._interventions()
        return self._verified(interventions.prompt_without(field) if field else interventions.blind_prompt())

    def reordered(self, order: Sequence[int]) -> Self:
        interventions = self._interventions()
        changed = self._verified(interventions.reordered_prompt(order))
        listing = interventions.real.listing
        if changed.choices is None or listing is None or list(listing.choices) != list(range(len(order))):
            return changed  # the options' own texts are scored, wherever they stand
        texts = [changed.choices.texts[index] for index in order]
        right = sorted(map(list(order).index, changed.choices.right))
        return replace(changed, choices=replace(changed.choices, texts=texts, right=right), order=order)

    def grade(self, reply: Reply) -> Mapping[str, float]:
        task, doc = self.source.prompts.task, self.source.document.doc
        if self.choices:
            places = np.argsort(self.order or range(len(self.choices.labels)))  # of the document's options
            count = len(places)
            responses = [
                reply.likelihoods[start + place]
                for start in range(0, len(reply.likelihoods), count)
                for place in places
            ]
            labels = None if self.order is None else [self.choices.labels[place] for place in places]
            metrics = _judge(task, doc, responses, labels)
            return {name: value for name, value in _numbers(metrics).items() if name in _accuracies(task)}
        (filtered,) = task.filtered([doc], [reply.text])
        return _numbers(_judge(task, doc, [filtered])) if task.has_own_metrics else {}

    def _interventions(self) -> Interventions:
        if self.source.interventions is None:
            raise LeftOut(reasons.QUESTION_IN_OPTIONS)
        if self.choices and len(self.choices.labels) < 2:
            raise LeftOut(reasons.ONE_OPTION)
        return self.source.interventions

    def _verified(self, prompt: str) -> Self:
        """Put the example under a changed prompt, if the model's tokens show the change."""
        if self.choices:
            check_tokens(prompt, self.choices.queries[: len(self.choices.labels)], self.source.encode)
        return self.with_prompt(prompt)


def majority_option(task: Any, documents: Sequence[Document]) -> int | None:
    """The option that is most often right. None unless all `documents` have the same labels, which a model can see."""
    if task.OUTPUT_TYPE != "multiple_choice" or len(documents) < 2:
        return None
    labels = scored_options(task, documents[0])
    if any(scored_options(task, document) != labels for document in documents):
        return None
    times_right = Counter(option for document in documents for option in _right_options(task, document.doc, labels))
    return max(range(len(labels)), key=times_right.__getitem__)


def _check_empty_options(task: Any, document: Document, queries: Sequence[TextQuery], encode: Encode) -> None:
    """An empty option is scored by its delimiter, as in the harness. Without one, there is nothing to score."""
    for number, query in enumerate(queries, 1):
        if not query.continuation.strip():
            try:
                encode(query)
            except InputError:
                raise InputError(
                    f"Option {number} of {name_of(task, document)} is empty, so it has no token to score. "
                    + BAD_DATA_REMEDY
                ) from None


@lru_cache(maxsize=1)
def _accuracies(task: Any) -> list[str]:
    """Name the task's accuracies: the harness's own, and any other mean from 0 to 1 that rewards the right choice."""
    found: dict[str, list[Any]] = {}
    if callable(task.config.process_results) and not task.predicts_only:
        for item in task.documents.blinder.finder.sample:
            count = len(item.choices) or len(task.doc_to_choice(item.doc))
            for metrics in _with_each_option_chosen(task, item.doc, count):
                for name, value in metrics.items():
                    found.setdefault(name, []).append(value)
    own = []
    for name, values in found.items():
        is_mean = getattr(task.own_aggregators.get(name), "__name__", "mean") in ("mean", "nanmean")
        is_share = all(isinstance(value, Real | np.bool_) and 0 <= float(value) <= 1 for value in values)
        if is_mean and is_share and task.own_directions.get(name) is not False and min(values) < max(values):
            own.append(name)
    return [*_RULES, "exact_match", *own]


def _judge(task: Any, doc: Doc, responses: Sequence[Any], labels: Sequence[str] | None = None) -> Mapping[str, Any]:
    """Compute the task's own metrics. `labels` are what was scored for its options, if not the task's own."""
    if labels and not callable(task.config.process_results):  # `acc_norm` divides by their lengths
        right = _right_options(task, doc, task.doc_to_choice(doc))
        task = copy(task)
        task.doc_to_choice = lambda _: list(labels)
        task.doc_to_target = lambda _: right if task.multiple_target else next(iter(right), -100)
    return ConfigurableTask.process_results(task, doc, list(responses))


def _numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Keep the metrics that are one number for a document."""
    numbers = {key: float(value) for key, value in metrics.items() if isinstance(value, Real | np.bool_)}
    return {key: value for key, value in numbers.items() if math.isfinite(value)}


def _with_each_option_chosen(task: Any, doc: Doc, count: int) -> Iterator[Mapping[str, Any]]:
    """Yield the task's metrics for a model that is sure of the first option, then of the second, and so on."""
    for option in range(count):
        yield _judge(task, doc, [(0.0, True) if other == option else (_IMPOSSIBLE, False) for other in range(count)])


def _right_options(task: Any, doc: Doc, labels: Sequence[str]) -> list[int]:
    """Those that the task's target names. A task that judges by a function of its own is asked about each option."""
    if callable(task.config.process_results):
        outcomes = _with_each_option_chosen(task, doc, len(labels))
        accuracies = [metrics.get("acc", metrics.get("acc_norm")) for metrics in outcomes]
        if all(isinstance(accuracy, Real) for accuracy in accuracies):
            return [option for option, accuracy in enumerate(accuracies) if round(accuracy or 0) == 1]
    target = task.doc_to_text(doc) if task.multiple_input else task.doc_to_target(doc)
    if isinstance(target, str):
        return [labels.index(target)] if target in labels else []
    targets = target if isinstance(target, list) else [target]
    return [option for option in range(len(labels)) if option in targets]
