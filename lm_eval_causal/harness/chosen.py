"""The answers of a `multiple_choice` or `loglikelihood` task: the option that the model chose, or else the target.

The task's own requests go to the model as they always do, so its accuracy is unchanged. Scoring follows them.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.harness.documents import Document
from lm_eval_causal.harness.fields import Doc
from lm_eval_causal.harness.prompting import OPTIONS
from lm_eval_causal.harness.requests import TaskRequest
from lm_eval_causal.prompts.codec import Codec
from lm_eval_causal.scoring.job import Item

if TYPE_CHECKING:
    from lm_eval_causal.harness.task import CausalTask


class ChosenAnswers:
    """Has the methods of `GeneratedAnswers`. The documents, their order and their examples are the stock task's."""

    DEFAULT_OPTIONS: ClassVar[Mapping[str, Any]] = {"num_docs": "all", "shared_examples": False}

    def __init__(self, task: CausalTask) -> None:
        self._task = task

    def sources(self) -> tuple[list[Doc], list[Any]]:
        task = self._task
        if task.multiple_input:  # as in WinoGrande: each option is a prompt, and all have the same ending
            return [doc | {OPTIONS: task.doc_to_choice(doc)} for doc in task.whole_split], [OPTIONS]
        return list(task.whole_split), [task.config.doc_to_text]

    @property
    def order(self) -> Sequence[int]:
        return range(len(self._task.whole_split))

    def docs(self) -> list[Doc]:
        return list(self._task.whole_split)

    def drawn_for(self) -> Sequence[Document]:
        return list(map(self._task.document, sorted(self._task.indices)))

    def build_requests(self, docs: Sequence[tuple[int, Doc]]) -> list[Any]:
        """The first request is ours. It belongs to no document, and only brings the model here."""
        task = self._task
        requests = [TaskRequest.of(task, sys.maxsize, {}, ())]
        for place, doc in docs:
            context = task.prompts.stock_context(doc, task.document(task.indices[place]))
            flags = {name: task.flags.get(name) for name in ("apply_chat_template", "chat_template")}
            built = task.construct_requests(
                doc, context, metadata=(task.config.task, place, task.config.repeats), **flags
            )
            requests += built if isinstance(built, list) else [built]
        return requests

    def prepare(self, lm: Any, requests: Sequence[TaskRequest]) -> Callable[[], list[Any]]:
        """Every document is checked now, with its longest option, before the model has done any work."""
        self._lm, codec = lm, lm.codec()
        self._task.set_requests(self._task.instances[1:])
        self._pipeline(codec, lambda options: max(options, key=lambda option: len(option.args[1])))
        return lambda: [None] * len(requests)

    def signature_parts(self, decoding: Decoding) -> dict[str, str]:
        name = "target" if self._task.OUTPUT_TYPE == "loglikelihood" else f"choice by {self._rule}"
        return {"decoding": name, "max_new_tokens": "chosen"}

    def finish(self) -> None:
        results = self._pipeline(self._lm.codec(), self._choice).run(progress=self._lm.rank == 0)
        docs = (options[0].doc for options in self._options())
        self._task.records = {id(doc): [result.record] for doc, result in zip(docs, results, strict=True)}

    @property
    def _rule(self) -> str:
        """The accuracy whose choice is scored: the plain one, unless the task reports only another."""
        rules = ("acc", "acc_norm", "acc_bytes", "acc_mutual_info")
        return next((rule for rule in rules if rule in self._task.own_metrics), "acc")

    def _options(self) -> list[list[Any]]:
        """Each document's requests."""
        return [list(options) for _, options in groupby(self._task.instances, lambda request: request.doc_id)]

    def _choice(self, options: Sequence[Any]) -> Any:
        if len(options) == 1:
            return options[0]
        texts = self._task.doc_to_choice(options[0].doc)
        nats = np.array([option.resps[0][0] for option in options])
        scores, unprompted = nats[: len(texts)], nats[len(texts) :]
        if self._rule == "acc_mutual_info":
            scores = scores - unprompted
        elif self._rule != "acc":
            scores = scores / np.array([len(text if self._rule == "acc_norm" else text.encode()) for text in texts])
        return options[int(np.argmax(scores))]

    def _pipeline(self, codec: Codec, choose: Callable[[Sequence[Any]], Any]) -> Any:
        task, items = self._task, list[Item]()
        prompts = task.prompts.for_model(codec)
        for request in map(choose, self._options()):
            context, answer = request.args[0], str(request.args[1])
            item = task.item(replace(prompts, option=request.idx) if task.multiple_input else prompts, request.doc_id)
            written = context[len(context.rstrip()) :] + answer  # the harness scores a prompt's last blanks too
            items.append(replace(item, answer=answer.strip(), written=written, spacing="exact"))
        return task.pipeline(self._lm, codec, prompts, items, task.prompt_variant(codec.info.seq2seq), Decoding())
