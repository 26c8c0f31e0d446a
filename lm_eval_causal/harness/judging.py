"""Helpers that use a task's own scoring to find its accuracy metrics, right options and gold answers."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
from lm_eval.api.task import ConfigurableTask

from lm_eval_causal.core.examples import CHOICE_RULES
from lm_eval_causal.harness.documents import Document, scored_options
from lm_eval_causal.items.fields import Doc

_IMPOSSIBLE = -100.0  # nats


def choice_rule(task: Any) -> str:
    """Return the metric that decides the model's choice: `acc` if the task has it, else a variant like `acc_norm`."""
    return next((rule for rule in CHOICE_RULES if rule in task.own_metrics), "acc")


def majority_option(task: Any, documents: Sequence[Document]) -> int | None:
    """Return the index of the option that is most often right. None unless all `documents` have the same labels."""
    if task.OUTPUT_TYPE != "multiple_choice" or len(documents) < 2:
        return None
    labels = scored_options(task, documents[0])
    if any(scored_options(task, document) != labels for document in documents):
        return None
    times_right = Counter(option for document in documents for option in right_options(task, document.doc, labels))
    return max(range(len(labels)), key=times_right.__getitem__)


@lru_cache(maxsize=1)
def accuracies(task: Any) -> list[str]:
    """List the task's accuracy metrics: built-in ones, plus custom 0-to-1 means that reward the right choice."""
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
    return [*CHOICE_RULES, "exact_match", *own]


def judge(task: Any, doc: Doc, responses: Sequence[Any], labels: Sequence[str] | None = None) -> Mapping[str, Any]:
    """Run the task's `process_results` on a document. `labels`, if given, replace the task's option strings."""
    if labels and not callable(task.config.process_results):  # `acc_norm` divides by their lengths
        right = right_options(task, doc, task.doc_to_choice(doc))
        task = copy(task)
        task.doc_to_choice = lambda _: list(labels)
        task.doc_to_target = lambda _: right if task.multiple_target else next(iter(right), -100)
    return ConfigurableTask.process_results(task, doc, list(responses))


def finite_numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Keep only those of a document's metrics whose value is a single finite number."""
    numbers = {key: float(value) for key, value in metrics.items() if isinstance(value, Real | np.bool_)}
    return {key: value for key, value in numbers.items() if math.isfinite(value)}


def _with_each_option_chosen(task: Any, doc: Doc, count: int) -> Iterator[Mapping[str, Any]]:
    """Yield the task's metrics for one document once per option, as if the model had chosen that option."""
    for option in range(count):
        yield judge(task, doc, [(0.0, True) if other == option else (_IMPOSSIBLE, False) for other in range(count)])


def right_options(task: Any, doc: Doc, labels: Sequence[str]) -> list[int]:
    """Return the right options' indices: from the target, or by running a custom `process_results` on each option."""
    if callable(task.config.process_results):
        outcomes = _with_each_option_chosen(task, doc, len(labels))
        marks = [metrics.get("acc", metrics.get("acc_norm")) for metrics in outcomes]
        if all(isinstance(accuracy, Real) for accuracy in marks):
            return [option for option, accuracy in enumerate(marks) if round(accuracy or 0) == 1]
    target = task.doc_to_text(doc) if task.multiple_input else task.doc_to_target(doc)
    if isinstance(target, str):
        return [labels.index(target)] if target in labels else []
    targets = target if isinstance(target, list) else [target]
    return [option for option in range(len(labels)) if option in targets]


def targets_of(task: Any, doc: Doc) -> list[str]:
    """List the gold answers that the harness accepts for a document of a generative task."""
    target = task.doc_to_target(doc)
    if task.config.doc_to_choice is not None and isinstance(target, int):
        target = task.doc_to_choice(doc)[target]
    targets = target if isinstance(target, list) else [target]
    return [str(one) for one in targets if one is not None and str(one).strip()]


def grade_text(task: Any, doc: Doc, text: str) -> dict[str, float]:
    """Compute the task's metrics for a generated answer. For filters after the first, names end in ",FILTER"."""
    grades: dict[str, float] = {}
    for name, suffix in task.filter_suffixes.items() if task.has_own_metrics else ():
        metrics = finite_numbers(judge(task, doc, task.filtered([doc], [text], name)))
        grades |= {metric + suffix: value for metric, value in metrics.items()}
    return grades
