"""Defines `TaskExample`: a harness document that can be modified (such as by reordering options) and graded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lm_eval_causal.core.errors import LeftOut
from lm_eval_causal.core.examples import Example, Reply
from lm_eval_causal.grading.pointing import options_point_at_each_other
from lm_eval_causal.harness.formats import FORMATS
from lm_eval_causal.harness.judging import accuracies, finite_numbers, grade_text, judge
from lm_eval_causal.harness.moved_key import moved_key
from lm_eval_causal.harness.source import Source
from lm_eval_causal.items import reasons
from lm_eval_causal.items.fields import Doc
from lm_eval_causal.items.interventions import Interventions
from lm_eval_causal.items.labels import bare_labels
from lm_eval_causal.items.tokens import check_tokens


@dataclass(frozen=True, kw_only=True)
class TaskExample(Example):
    """One document of a harness task, with methods to modify its prompt and to grade a reply with the task's metrics.

    Attributes:
        source: Its document.
        moved_doc: For a generative task with reordered options: the document with its answer key moved to match.
    """

    source: Source
    moved_doc: Doc | None = None

    @property
    def removable_fields(self) -> Sequence[str]:
        interventions = self.source.interventions
        return interventions.blinder.single_fields if interventions and self.choices else ()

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
        changed = replace(self._verified(interventions.reordered_prompt(order)), order=order)
        listing = interventions.real.listing
        assert listing
        if options_point_at_each_other(listing.options, bare_labels(listing.labels) if all(listing.labels) else ()):
            raise LeftOut(reasons.OPTIONS_POINT)
        if self.form:
            form, doc = moved_key(self.source.prompts.task, self.source.document.doc, self.form, order)
            return replace(changed, form=form, moved_doc=doc)
        assert changed.choices
        if all(choice is None for choice in listing.choices):  # their own texts are scored, wherever they stand
            return replace(changed, labels_stay=False)
        if list(listing.choices) != list(range(len(order))):
            raise LeftOut(reasons.NOT_MOVABLE)
        texts = [changed.choices.texts[index] for index in order]
        right = sorted(map(list(order).index, changed.choices.right))
        return replace(changed, choices=replace(changed.choices, texts=texts, right=right))

    def reformatted(self, name: str) -> Self:
        assert self.choices
        choices, change = FORMATS[name](self.source, self.choices)
        return replace(self, choices=choices, change=change)

    def grade(self, reply: Reply) -> Mapping[str, float]:
        task, doc = self.source.prompts.task, self.moved_doc or self.source.document.doc
        if self.choices is None:
            return grade_text(task, doc, reply.text)
        count = len(self.choices.labels)
        places = (
            np.argsort(self.order) if self.order and self.labels_stay else range(count)
        )  # the position of each of the document's options
        responses = [
            reply.likelihoods[start + place] for start in range(0, len(reply.likelihoods), count) for place in places
        ]
        labels = [self.choices.labels[place] for place in places] if self.order or self.change == "rewritten" else None
        metrics = finite_numbers(judge(task, doc, responses, labels))
        return {name: value for name, value in metrics.items() if name in accuracies(task)}

    def _interventions(self) -> Interventions:
        if self.source.interventions is None:
            raise LeftOut(reasons.QUESTION_IN_OPTIONS if self.choices else reasons.OTHER_WORDING)
        if self.form and not self.source.interventions.real.listing:
            raise LeftOut(reasons.OPTIONS_NOT_FOUND)
        if self.choices and len(self.choices.labels) < 2:
            raise LeftOut(reasons.ONE_OPTION)
        return self.source.interventions

    def _verified(self, prompt: str) -> Self:
        """Return the example with a modified prompt, after checking that the change survives tokenisation."""
        changed = self.with_prompt(prompt)
        if not (self.choices and changed.choices):
            return changed
        real = self.choices.queries[: len(self.choices.labels)]
        check_tokens(prompt, real, self.source.encode)
        choices = replace(changed.choices, edit_prompt=lambda at, ids: self.source.lm.cut_like(real[at], prompt, ids))
        return replace(changed, choices=choices)
