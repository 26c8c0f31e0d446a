"""From a document's records to its logged sample and its part of the table."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.plan import question_and_context
from lm_eval_causal.core.pools import question_id
from lm_eval_causal.core.records import Record
from lm_eval_causal.data.columns import texts
from lm_eval_causal.harness.config import Setup, TaskOptions
from lm_eval_causal.harness.documents import Doc, Documents
from lm_eval_causal.metrics.reference.cmrc import cmrc_scores
from lm_eval_causal.metrics.summary import (
    COHERENCE_KEYS,
    OVERLAP_KEYS,
    Cells,
    Layout,
    add_overlap,
    cells,
    document_values,
)


class Tabulator:
    def __init__(self, setup: Setup, options: TaskOptions, documents: Documents) -> None:
        self.setup, self.options, self.documents = setup, options, documents
        for name in filter(None, (setup.references, setup.cluster, setup.level)):
            if name not in documents.docs[0]:
                raise InputError(f"The documents have no field {name!r}. They have {', '.join(documents.docs[0])}.")
        self._with_references = any(doc[setup.references] for doc in documents.docs) if setup.references else False
        self._levels = tuple(sorted({doc[setup.level] for doc in documents.docs})) if setup.level else ()
        self._coherence: Any = None
        self.directions = {"rougeL": True, "chrf": True, "ter": False} if self._with_references else {}
        if setup.cmrc:
            self.directions |= {"em": True, "f1": True}

    def prepare(self) -> None:
        """Load what scoring will need, so that a wrong name fails before any generating."""
        if self.options.coherence and self._coherence is None:
            from lm_eval_causal.metrics.reference.coherence import Coherence

            shown = (question_and_context(self.documents.fields(doc)) for doc in self.documents.first.values())
            self._coherence = Coherence(
                [context or question for question, context in shown], self.options.embedding_model
            )

    def tabulate(self, doc: Doc, repeats: Sequence[Record], own: Mapping[str, Any]) -> tuple[dict[str, Any], Cells]:
        """`own` holds the task's own metrics. Those that are one number a document are correlated with QACI."""
        numbers = {
            key: float(value) if value is not None and math.isfinite(value) else None
            for key, value in own.items()
            if value is None or isinstance(value, Real | np.bool_)
        }
        for record in repeats:
            self._annotate(record, doc)
            record.scores.update(numbers)
        against = ("f1",) if self.setup.cmrc else OVERLAP_KEYS
        pairs = [("qaci", key) for key in (*(against if self._with_references else ()), *numbers)]
        pairs += [("cci", key) for key in COHERENCE_KEYS if self._coherence]
        logged = repeats[0].to_dict() | document_values(repeats)
        if len(repeats) > 1:
            logged["repeats"] = [record.to_dict() for record in repeats]
        return logged, cells(repeats, Layout(tuple(pairs), self._levels, self.setup.cmrc), skip=own)

    def _annotate(self, record: Record, doc: Doc) -> None:
        setup = self.setup
        shared = doc[setup.cluster] if setup.cluster else None
        record.cluster = question_id([(record.context or record.question) if shared is None else shared])
        record.level = doc[setup.level] if setup.level else None
        record.scores = {}
        if self._with_references and setup.references:
            references = texts(doc[setup.references], f"document {record.id!r}")
            add_overlap(record, record.answer, references, chinese=setup.cmrc or None)
            if setup.cmrc:
                found = [100 * score for score in cmrc_scores(record.answer, references)] if references else [None] * 2
                record.scores.update(zip(("em", "f1"), found, strict=True))
        if self._coherence:
            record.scores.update(self._coherence.score(record.answer))
