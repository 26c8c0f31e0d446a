"""A task's prompts, built by the harness's own `fewshot_context` for the document and its pool alike."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from lm_eval_causal.core.questions import Fields, Question
from lm_eval_causal.harness.documents import Doc, Documents


def draw_shots(task: Any, seed: int | None) -> list[Doc]:
    """One set of examples for the whole run, so that a pool's prompts differ in their question alone.

    There is one to spare where it can be had, for the documents that are themselves among the examples.
    """
    count = task.config.num_fewshot or 0
    if not count:
        return []
    task.sampler.set_rnd(seed)
    return list(task.sampler.sample(count + (len(task.sampler.fewshot_docs()) > count)))


@dataclass(frozen=True)
class PromptBuilder:
    task: Any
    documents: Documents
    shots: list[Doc]
    flags: Mapping[str, Any]  # system_instruction, apply_chat_template, fewshot_as_multiturn, chat_template
    protect: Callable[[Any], Any] = field(default=lambda value: value)

    def question(self, question_id: str) -> Question:
        doc = self.documents.first[question_id]
        return Question(self.documents.fields(doc), partial(self._render, question_id, doc))

    def _render(self, question_id: str, doc: Doc, fields: Fields) -> str:
        count, doc = self.task.config.num_fewshot or 0, {**doc, **fields}
        shots = [self.protect(shot) for shot in self.shots if self.documents.question(shot) != question_id][:count]
        with patch.object(self.task, "sampler", SimpleNamespace(sample=lambda **_: shots)):
            return self.task.fewshot_context(
                doc, num_fewshot=count, gen_prefix=self.task.doc_to_prefix(doc), **self.flags
            )
