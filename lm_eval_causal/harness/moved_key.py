"""Updating a document's answer key when its options are reordered, in a generative task.

The answer key may be in any field. So every field that could hold it is changed, and the result checked with the task.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from lm_eval_causal.core.answer_forms import AnswerForm
from lm_eval_causal.core.errors import LeftOut
from lm_eval_causal.grading.kinds import read_target
from lm_eval_causal.harness.judging import finite_numbers, judge, targets_of
from lm_eval_causal.items import reasons
from lm_eval_causal.items.fields import Doc


def moved_key(task: Any, doc: Doc, form: AnswerForm, order: Sequence[int]) -> tuple[AnswerForm, Doc]:
    """Reorder a document's options and update its gold answer. Returns (answer form, document), or raises `LeftOut`."""
    labels, texts = list(form.options), list(form.options.values())
    moved_form = replace(form, options={label: texts[option] for label, option in zip(labels, order, strict=True)})
    keys = {read_target(target, form) for target in targets_of(task, doc)} - {None}
    if len(keys) != 1:
        raise LeftOut(reasons.KEY_NOT_MOVABLE)
    old = labels.index(str(keys.pop()))
    new = list(order).index(old)
    for first in (0, 1):  # a numeric answer key may be 0-based or 1-based
        names = {
            labels[old]: labels[new],
            labels[old].swapcase(): labels[new].swapcase(),
            str(old + first): str(new + first),
        }
        moved = {name: _moved_lists(_renamed(value, names), texts, order) for name, value in doc.items()}
        with suppress(Exception):  # a task's own template or function may fail in any way
            targets = targets_of(task, moved)
            names_new_label = {read_target(target, moved_form) for target in targets} - {None} == {labels[new]}
            if names_new_label and _marks(task, moved, targets) == _marks(task, doc, targets_of(task, doc)):
                return moved_form, moved
    raise LeftOut(reasons.KEY_NOT_MOVABLE)


def _marks(task: Any, doc: Doc, targets: Sequence[str]) -> Mapping[str, float]:
    """Compute the task's metrics for a document as if the model's extracted answer were the gold answer."""
    return finite_numbers(judge(task, doc, targets[:1]))


def _renamed(value: Any, names: Mapping[str, str]) -> Any:
    """If `value` is the right option's old label or number, return the new one from `names`, keeping punctuation."""
    bare = str(value).strip(" ()[].:") if type(value) in (str, int) else ""
    if bare not in names or (isinstance(value, int) and not names[bare].isdecimal()):
        return value
    return type(value)(str(value).replace(bare, names[bare]))


def _moved_lists(value: Any, texts: Sequence[str], order: Sequence[int]) -> Any:
    """Reorder every list of the option texts in a document, since some filters look up an answer's text there."""
    if isinstance(value, Mapping):
        return {name: _moved_lists(inner, texts, order) for name, inner in value.items()}
    if isinstance(value, list) and [str(one).strip() for one in value] == list(texts):
        return [value[option] for option in order]
    return value
