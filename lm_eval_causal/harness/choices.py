"""The `Choices` of a document in a `multiple_choice` or `loglikelihood` task, by the task's own definitions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

from lm_eval.api.task import ConfigurableTask

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.examples import Choices, TextQuery
from lm_eval_causal.core.questions import Fields
from lm_eval_causal.harness.documents import OPTION_PROMPTS, Document
from lm_eval_causal.harness.option_fields import option_texts
from lm_eval_causal.harness.prompting import PromptBuilder
from lm_eval_causal.items.fields import Doc

_RULES = ("acc", "acc_norm", "acc_bytes", "acc_mutual_info")
_IMPOSSIBLE = -100.0  # nats


def choice_rule(task: Any) -> str:
    """The accuracy whose choice is scored: the plain one, unless the task reports only another."""
    return next((rule for rule in _RULES if rule in task.own_metrics), "acc")


def choices_of(
    document: Document, queries: Sequence[TextQuery], prompts: PromptBuilder, majority: int | None, encode: Any = None
) -> Choices:
    """The options of a document.

    Args:
        document: The document.
        queries: The requests that the harness would make for it.
        prompts: Builds the harness's own prompts.
        majority: From `majority_option`.
    """
    task = prompts.task
    judge = partial(_judge, task, document.doc)
    if task.OUTPUT_TYPE == "loglikelihood":
        target = [queries[0].continuation.strip()]
        return Choices(labels=target, texts=target, right=[0], queries=queries, judge=judge)
    labels = _labels(task, document.doc)
    shown = [value for name, value in document.fields.items() if name in prompts.roles.options]
    return Choices(
        labels=labels,
        texts=option_texts(labels, shown, queries[0].prompt),
        right=_right_options(task, document.doc, labels),
        queries=queries,
        rule=choice_rule(task),
        judge=judge,
        prompt_with=None if OPTION_PROMPTS in document.fields else partial(_changed_prompt, prompts, document),
        majority=majority,
    )


def majority_option(task: Any, documents: Sequence[Document]) -> int | None:
    """The option that is most often right. None unless all `documents` have the same labels, which a model can see."""
    if task.OUTPUT_TYPE != "multiple_choice" or len(documents) < 2:
        return None
    labels = _labels(task, documents[0].doc)
    if any(_labels(task, document.doc) != labels for document in documents):
        return None
    times_right = Counter(option for document in documents for option in _right_options(task, document.doc, labels))
    return max(range(len(labels)), key=times_right.__getitem__)


def _labels(task: Any, doc: Doc) -> list[str]:
    return [str(choice) for choice in task.doc_to_choice(doc)]


def _judge(task: Any, doc: Doc, logprobs: Sequence[float]) -> Mapping[str, Any]:
    return ConfigurableTask.process_results(task, doc, [(logprob, False) for logprob in logprobs])


def _right_options(task: Any, doc: Doc, labels: Sequence[str]) -> list[int]:
    """Those that the task's target names. A task that judges by a function of its own is asked about each option."""
    if callable(task.config.process_results):
        accuracies = []
        for option in range(len(labels)):
            only_this_one = [0.0 if other == option else _IMPOSSIBLE for other in range(len(labels))]
            metrics = _judge(task, doc, only_this_one)
            accuracies.append(metrics.get("acc", metrics.get("acc_norm")))
        if all(isinstance(accuracy, Real) for accuracy in accuracies):
            return [option for option, accuracy in enumerate(accuracies) if round(accuracy or 0) == 1]
    target = task.doc_to_text(doc) if task.multiple_input else task.doc_to_target(doc)
    if isinstance(target, str):
        return [labels.index(target)] if target in labels else []
    targets = target if isinstance(target, list) else [target]
    return [option for option in range(len(labels)) if option in targets]


def _changed_prompt(prompts: PromptBuilder, document: Document, values: Fields) -> str:
    try:
        return prompts.prompt_with(document, values)
    except Exception as error:  # a task's own template or function may fail in any way
        raise InputError(
            f"{prompts.task.config.task} has no blind prompt, because its doc_to_text fails on document "
            f"{document.number} once the question is empty ({error!r}). Let it take empty fields."
        ) from error
