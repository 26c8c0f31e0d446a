"""The `Choices` of a document in a `multiple_choice` or `loglikelihood` task, by the task's own definitions."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache, partial
from numbers import Real
from typing import Any

import numpy as np
from lm_eval.api.task import ConfigurableTask

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.examples import Audit, Choices, TextQuery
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
from lm_eval_causal.items.reasons import LeftOut
from lm_eval_causal.items.tokens import Encode, check_tokens
from lm_eval_causal.metrics.blind_audit import BLIND, STOCK_ACCURACIES, key_without

_RULES = ("acc", "acc_norm", "acc_bytes", "acc_mutual_info")
_IMPOSSIBLE = -100.0  # nats


def choice_rule(task: Any) -> str:
    """The accuracy whose choice is scored: the plain one, unless the task reports only another."""
    return next((rule for rule in _RULES if rule in task.own_metrics), "acc")


def choices_of(
    document: Document, queries: Sequence[TextQuery], prompts: PromptBuilder, majority: int | None, encode: Encode
) -> Choices:
    """The options of a document.

    Args:
        document: The document.
        queries: The requests that the harness would make for it.
        prompts: Builds the harness's own prompts.
        majority: From `majority_option`.
        encode: Turns a request into the model's tokens.
    """
    task = prompts.task
    judge = partial(_judge, task, document.doc)
    if task.OUTPUT_TYPE == "loglikelihood":
        target = [queries[0].continuation.strip()]
        return Choices(labels=target, texts=target, right=[0], queries=queries, judge=judge)
    labels = scored_options(task, document)
    _check_empty_options(task, document, queries[: len(labels)], encode)
    real = None
    if OPTION_PROMPTS not in document.fields:
        real = Emptied.nothing(item_of(task, document), task.documents.blinder.finder)
    return Choices(
        labels=labels,
        texts=option_texts(real.item, real.listing) if real else labels,
        right=_right_options(task, document.doc, labels),
        queries=queries,
        rule=choice_rule(task),
        judge=judge,
        accuracies=_accuracies(prompts),
        audit=cache(partial(_audit, prompts, document, real, queries[: len(labels)], encode)),
        majority=majority,
    )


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


def _audit(
    prompts: PromptBuilder, document: Document, real: Emptied | None, queries: Sequence[TextQuery], encode: Encode
) -> Audit:
    """Build and verify each changed prompt. `real` is None where the options hold the question."""
    examples = prompts.fewshot.examples(document, document)
    if real is None:
        return Audit({}, {BLIND: reasons.QUESTION_IN_OPTIONS}, document.doc in examples if examples else None)
    blinder = prompts.task.documents.blinder
    interventions = Interventions(blinder, real, examples, prompts.around)
    is_own_example = interventions.is_own_example() if examples else None
    builders = {BLIND: interventions.blind_prompt}
    builders |= {key_without(name): partial(interventions.prompt_without, name) for name in blinder.single_fields}
    if len(queries) < 2:
        return Audit({}, dict.fromkeys(builders, reasons.ONE_OPTION), is_own_example)
    verified, left_out = {}, {}
    for key, build in builders.items():
        try:
            prompt = build()
            check_tokens(prompt, queries, encode)
            verified[key] = prompt
        except LeftOut as reason:
            left_out[key] = str(reason)
    return Audit(verified, left_out, is_own_example)


@lru_cache(maxsize=1)
def _accuracies(prompts: PromptBuilder) -> list[str]:
    """Name the task's accuracies: the harness's own, and any other mean from 0 to 1 that rewards the right choice."""
    task = prompts.task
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
        is_share = all(isinstance(value, Real | np.bool_) and 0 <= value <= 1 for value in values)
        if is_mean and is_share and task.own_directions.get(name) is not False and min(values) < max(values):
            own.append(name)
    return [*STOCK_ACCURACIES, *own]


def _judge(task: Any, doc: Doc, responses: Sequence[tuple[float, bool]]) -> Mapping[str, Any]:
    return ConfigurableTask.process_results(task, doc, list(responses))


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
