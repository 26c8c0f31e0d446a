"""A user's own questions and answers, checked and planned before any model loads."""

from __future__ import annotations

import re
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.options import Decoding, Options, Signature
from lm_eval_causal.core.plan import Cache, Fields, Item, Plan
from lm_eval_causal.core.pools import Pools, fingerprint, question_id
from lm_eval_causal.core.records import Record
from lm_eval_causal.data.columns import Row
from lm_eval_causal.metrics.causal import SCALAR_KEYS
from lm_eval_causal.metrics.summary import OVERLAP_KEYS, Layout, add_overlap, summarize
from lm_eval_causal.stats.correlation import correlate, correlate_within

if TYPE_CHECKING:
    from lm_eval_causal.backends.hf.backend import Engine

_SLOT = re.compile(r"\{\{\s*(question|context)\s*\}\}|\{(question|context)\}")
_METHODS = ("pearson", "spearman")


class Job:
    def __init__(
        self, rows: Sequence[Row], options: Options, decoding: Decoding, template: str | None = None, chat: bool = False
    ) -> None:
        """`decoding` is used only where the rows have no answers."""
        self.rows, self.options, self.chat = rows, options, chat
        self.decoding = decoding if any(row.answer is None for row in rows) else None
        self._with_context = any(row.context for row in rows)
        self.template = self._checked(template)
        self._ids = [question_id(self._fields(row).values()) for row in rows]
        self.pools = Pools(self._ids, options.pool_size, options.pool_seed)

    @property
    def signature(self) -> Signature:
        """Given answers are left out of the fingerprint, so that files of two systems' answers rank together."""
        data = sorted({(question, row.references) for question, row in zip(self._ids, self.rows, strict=True)})
        prompt = fingerprint(self.template, digits=12)
        return Signature.of(fingerprint(data, digits=12), prompt, self.pools.size, self.options, self.decoding)

    def run(self, engine: Engine, cache: Cache | None = None, progress: bool = True) -> list[Record]:
        from lm_eval_causal.scoring.pipeline import score_items

        asked: Counter[str] = Counter()
        items = []
        for question, row in zip(self._ids, self.rows, strict=True):
            items.append(Item(row.id, question, row.answer, draw=asked[question] if self.decoding else 0))
            asked[question] += 1
        records = [scored.record for scored in score_items(engine, self._plan(engine), items, cache, progress)]
        with_references = any(row.references for row in self.rows)
        for record, row in zip(records, self.rows, strict=True):
            record.system, record.ratings = row.system, dict(row.ratings)
            record.cluster = question_id([row.context or row.question])
            if with_references:
                add_overlap(record, record.answer, row.references)
        return records

    def summary(self, engine: Engine, records: Sequence[Record], source: str) -> dict[str, Any]:
        """The content of `summary.json`."""
        from lm_eval_causal.backends.hf.loading import describe
        from lm_eval_causal.scoring.pipeline import baseline_ids

        layout = Layout(correlate=tuple(("qaci", key) for key in OVERLAP_KEYS if key in records[0].scores))
        systems = defaultdict(list)
        for record in records:
            if record.system is not None:
                systems[record.system].append(record)
        prompting = {
            "baseline_ids": baseline_ids(engine, self._plan(engine)),
            "prompt_variant": "chat" if self.chat else "base",
            "chat_template": fingerprint(engine.tokenizer.chat_template, digits=12) if self.chat else None,
        }
        return {
            "task": "score",
            "signature": str(self.signature),
            "date": time.time(),
            "model": describe(engine.model, engine.tokenizer) | prompting,
            "data": {"source": source, "rows": len(records), "whole": True, "num_docs": "all", "limit": None},
            "template": self.template,
            "metrics": summarize(records, layout),
            "systems": {name: summarize(group, layout) for name, group in systems.items()},
            "correlations": {name: self._correlations(records, name) for name in records[0].ratings},
        }

    def _fields(self, row: Row) -> Fields:
        context = {"context": row.context or ""} if self._with_context else {}
        return {**context, "question": row.question}

    def _checked(self, template: str | None) -> str:
        if template is None:
            return "{context}\n\n{question}" if self._with_context else "{question}"
        slots = {double or single for double, single in _SLOT.findall(template)}
        if "question" not in slots:
            raise InputError(f"The template {template!r} has no {{question}}. Write it where the question belongs.")
        if self._with_context and "context" not in slots:
            raise InputError("The rows have a context, but the template has no {context}. Write it where it belongs.")
        if "context" in slots and not self._with_context:
            raise InputError("The template has {context}, but no row has one. Give contexts, or take it out.")
        return template

    def _plan(self, engine: Engine) -> Plan:
        from lm_eval_causal.prompts.truncation import chat_turn

        def render(_: str, fields: Fields) -> str:
            text = _SLOT.sub(lambda slot: fields[slot[1] or slot[2]], self.template)
            return chat_turn(engine.tokenizer, text) if self.chat else text

        if self.chat and not engine.tokenizer.chat_template:
            raise InputError(f"{engine.tokenizer.name_or_path} has no chat template. Use a prompt template instead.")
        questions = {question: self._fields(row) for question, row in zip(self._ids, self.rows, strict=True)}
        return Plan(questions, self.pools, render, self.options, self.decoding)

    def _correlations(self, records: Sequence[Record], rating: str) -> dict[str, Any]:
        """Each metric against a rating: over all rows, and within each question where questions repeat."""
        ratings, clusters = [record.ratings[rating] for record in records], [record.cluster for record in records]
        rows, table = [record.values() for record in records], {}
        for key in (*SCALAR_KEYS, *records[0].scores):
            values = [row[key] for row in rows]
            found = {method: correlate(values, ratings, method, clusters=clusters) for method in _METHODS}
            if len(self.pools.order) < len(records):
                found |= {
                    f"{method}_within": correlate_within(values, ratings, self._ids, method) for method in _METHODS
                }
            table[key] = {name: asdict(correlation) for name, correlation in found.items()}
        return table
