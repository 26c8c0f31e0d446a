"""Each document's few-shot examples. They are drawn once, so that rebuilding a prompt gives the same text."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

from lm_eval.api.samplers import FirstNSampler

from lm_eval_causal.harness.documents import Document
from lm_eval_causal.items import fields
from lm_eval_causal.items.fields import Doc


@dataclass(frozen=True)
class FewShot:
    """A task's few-shot examples: either one set for the whole run, or a separate set for each document."""

    count: int = 0
    shared: Sequence[Doc] = ()  # includes a spare if possible, for a document that is itself one of the examples
    may_hold_the_document: bool = False
    own: Mapping[int, Sequence[Doc]] | None = None  # by the document's number

    @classmethod
    def draw(cls, task: Any, seed: int | None, in_turn: Sequence[Document] | None) -> Self:
        """Draw one few-shot set for all documents, or, as the harness does, a set for each document in `in_turn`."""
        count = task.config.num_fewshot
        if not count:
            return cls()
        sampler = copy(task.sampler)
        sampler.set_rnd(seed)
        from_test_split = task.fewshot_cfg.split == task.config.test_split
        if in_turn is None:
            spare = 1 if len(sampler.fewshot_docs()) > count else 0
            may_hold_the_document = from_test_split or not isinstance(sampler, FirstNSampler)
            return cls(count, list(sampler.sample(count + spare)), may_hold_the_document)
        own = {}
        for document in in_turn:
            own[document.number] = sampler.sample(n=count, eval_doc=document.doc if from_test_split else None)
        return cls(count, own=own)

    def examples(self, document: Document, in_pool_of: Document) -> Sequence[Doc]:
        """Return `document`'s few-shot examples. With per-document sets, use the set of the document `in_pool_of`."""
        if self.own is not None:
            return self.own.get(in_pool_of.number, ())
        examples = self.shared
        if self.may_hold_the_document:
            examples = [example for example in examples if not _asks_the_same(example, document)]
        return examples[: self.count]


def _asks_the_same(example: Doc, document: Document) -> bool:
    with suppress(LookupError, TypeError):  # an example may be laid out in another way
        return fields.read(example, document.paths) == document.fields
    return False
