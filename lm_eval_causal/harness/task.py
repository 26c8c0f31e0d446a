"""A `generate_until` task that also reports the causal metrics. Our own tasks and anyone's are this class."""

from __future__ import annotations

import logging
import math
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import datasets
import torch
from lm_eval.api.task import ConfigurableTask

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.options import Signature
from lm_eval_causal.core.plan import Item, Plan
from lm_eval_causal.core.pools import Pools, fingerprint
from lm_eval_causal.core.records import FORMAT_VERSION, Record
from lm_eval_causal.data import sources
from lm_eval_causal.data.columns import texts
from lm_eval_causal.harness.config import decoding_from, split_config, task_options
from lm_eval_causal.harness.documents import Doc, Documents, question_fields
from lm_eval_causal.harness.prompting import Prompter, draw_shots
from lm_eval_causal.harness.requests import TaskRequest
from lm_eval_causal.harness.results import SampleResult
from lm_eval_causal.harness.scoring import Tabulator
from lm_eval_causal.scoring.pipeline import baseline_ids, score_items
from lm_eval_causal.store.runs import HARNESS_KEY

log = logging.getLogger(__name__)

_PROMPT_KEYS = ("doc_to_text", "description", "gen_prefix", "target_delimiter", "fewshot_delimiter")
_PROMPT_FLAGS = ("system_instruction", "apply_chat_template", "fewshot_as_multiturn", "chat_template")


class CausalTask(ConfigurableTask):
    """Name it in a task's YAML as `class: !function lm_eval_causal.CausalTask`."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.setup, config = split_config(config)
        self.options = task_options(config.get("metadata") or {})
        self._loaded: sources.Loaded | None = None
        self._shot_seed: int | None = None
        self._records: dict[int, list[Record]] = {}
        super().__init__(config=config)
        written = self.config.to_dict()
        self._wording = [written.get(key) for key in _PROMPT_KEYS], self.setup.variants
        self._base = {"doc_to_text": self.config.doc_to_text, "until": self.config.generation_kwargs["until"]}
        self._tabulator = Tabulator(self.setup, self.options, self.documents)

    # Documents

    def download(self, dataset_kwargs: dict[str, Any] | None = None, **kwargs: Any) -> None:
        if self.setup.data:
            self._loaded = sources.load(self.setup.data, self.options.data_file, encoding=self.options.encoding)
            # Sorted, so that few-shot examples do not depend on the order of the file's rows.
            self.dataset = {"test": datasets.Dataset.from_list(sorted(self._loaded.rows, key=lambda row: row["id"]))}
        elif self.options.data_file:
            raise InputError(f"{self.config.task} loads its own data set, so data_file cannot be used with it.")
        else:
            super().download(dataset_kwargs, **kwargs)

    @cached_property
    def _whole_split(self) -> Any:
        return super().eval_docs

    @cached_property
    def documents(self) -> Documents:
        docs = list(self._whole_split)
        if not docs:
            raise InputError(f"{self.config.task} has no documents. Check its data set and split.")
        templates = (self.config.doc_to_text, self.config.description, self.config.gen_prefix)
        return Documents(docs, question_fields(filter(None, templates), docs, self.setup.body), self.options.scoring)

    @cached_property
    def eval_docs(self) -> Any:
        """The first `num_docs` of the hashed order. Pools draw on all of it, so no score depends on that number."""
        count = None if self.options.num_docs == "all" else int(self.options.num_docs)
        return self._whole_split.select(self.documents.order[:count], keep_in_memory=True)

    def doc_iterator(
        self, *, rank: int = 0, limit: int | None = None, world_size: int = 1, samples: list[int] | None = None
    ) -> Iterator[tuple[int, Doc]]:
        indices = self._indices(limit, samples)
        return (
            (place, self.documents.docs[indices[place]]) for place in self.documents.shard(indices, rank, world_size)
        )

    def _indices(self, limit: int | None, samples: list[int] | None) -> Sequence[int]:
        available = range(len(self.eval_docs))
        if samples and (len(set(samples)) < len(samples) or not all(index in available for index in samples)):
            raise InputError(f"--samples for {self.config.task} must be distinct numbers from 0 to {available[-1]}.")
        return samples or available[: limit or None]

    def doc_to_target(self, doc: Mapping[str, Any], doc_to_target: Any = None) -> Any:
        if self.config.doc_to_target is not None:
            return super().doc_to_target(doc, doc_to_target)
        return next(iter(texts(doc.get(self.setup.references or ""), "a reference")), "")

    # Requests

    def set_fewshot_seed(self, seed: int | None = None) -> None:
        super().set_fewshot_seed(seed)
        self._shot_seed = seed

    def build_all_requests(
        self, *, limit: int | None = None, samples: Any = None, rank: int = 0, world_size: int = 1, **flags: Any
    ) -> None:
        """Never from the request cache, which would miss a change of options."""
        if flags.get("cache_requests"):
            log.warning("%s ignores --cache_requests. Use --use_cache to keep finished work.", self.config.task)
        count, available = self.config.num_fewshot or 0, len(self.eval_docs)
        if count and self.setup.data and count >= sum(bool(self.doc_to_target(doc)) for doc in self.documents.docs):
            raise InputError(f"{self.config.task} lacks {count} reference answers to show. Lower --num_fewshot.")
        if available < len(self.documents.docs) and (limit or math.inf) > available and not samples:
            log.warning(
                "%s takes %d of %d documents. The option num_docs changes that.",
                self.config.task,
                available,
                len(self.documents.docs),
            )
        shots = draw_shots(self, self._shot_seed)
        self._prompter = Prompter(
            self, self.documents, shots, {key: flags[key] for key in _PROMPT_FLAGS if key in flags}
        )
        self._use_variant(seq2seq=False)
        self._limit, self._chosen = limit, self._indices(limit, samples)
        self._instances = []
        for place, doc in self.doc_iterator(rank=rank, limit=limit, world_size=world_size, samples=samples):
            question = self.documents.question(doc)
            pool = fingerprint(self.documents.pools.members(self.documents.pools.block_of(question)))
            prompt = self._prompter(question, self.documents.fields(doc))
            self._instances.append(TaskRequest.of(self, place, doc, (prompt, self.config.generation_kwargs, pool)))

    def _use_variant(self, seq2seq: bool) -> tuple[str, Any]:
        """Word the prompt for this kind of model. Returns the variant's name and its stop strings."""
        name = "chat" if self._prompter.flags.get("apply_chat_template") else "seq2seq" if seq2seq else "base"
        variant = {**self._base, **self.setup.variants.get(name, {})}
        if self.setup.variants:
            self.config.doc_to_text = self.fewshot_cfg.doc_to_text = variant["doc_to_text"]
        requested = self.config.generation_kwargs["until"]
        return name, variant["until"] if requested is self._base["until"] else requested

    def respond(self, lm: Any, requests: Sequence[TaskRequest]) -> list[str]:
        """Generate and score. Filters get the text, and the records wait here for `process_results`."""
        engine, documents, options = lm.engine, self.documents, self.options.scoring
        variant, until = self._use_variant(engine.codec.seq2seq)
        asked = decoding_from(self.config.generation_kwargs, torch.initial_seed(), lm.think_end_token)
        settings = {**self.config.generation_kwargs, "until": until}
        plan = Plan(
            {question: documents.fields(doc) for question, doc in documents.first.items()},
            Pools(documents.first, 1, options.pool_seed) if self._predicts_only else documents.pools,
            replace(self._prompter, protect=engine.codec.protect),
            replace(options, pool_size=1) if self._predicts_only else options,
            decoding_from(settings, asked.seed, asked.think_end),
        )
        data = self._loaded.fingerprint if self._loaded else documents.fingerprint
        shots = self._shot_seed if self._prompter.shots else None
        system = self._prompter.flags.get("system_instruction")
        prompt = fingerprint(self._wording, system, self.config.num_fewshot or 0, shots, digits=12)
        self._signature = str(Signature.of(data, prompt, documents.pools.size, options, asked))
        self._describe(lm, variant, baseline_ids(engine, plan))
        if not self._predicts_only:
            self._tabulator.prepare()

        repeats: Counter[int] = Counter()
        items = []
        for request in requests:
            index = self._chosen[request.doc_id]
            name = documents.ids[index]
            items.append(Item(name, documents.questions[index], repeat=repeats[index], draw=name))
            repeats[index] += 1
        results = score_items(engine, plan, items, lm.cache_hook.dbdict, progress=lm.rank == 0)
        self._records = defaultdict(list)
        for request, result in zip(requests, results, strict=True):
            request.arguments = (result.prompt, settings, request.arguments[2])
            self._records[id(request.doc)].append(result.record)
        return [result.response for result in results]

    def _describe(self, lm: Any, variant: str, baseline: list[int]) -> None:
        """Record the run in the task's metadata, which the harness stores with the results."""
        template = (
            fingerprint(lm.tokenizer.chat_template, lm.chat_template_args, digits=12) if variant == "chat" else None
        )
        about = {
            "format_version": FORMAT_VERSION,
            "task": self.config.task,
            "signature": self._signature,
            "date": time.time(),
            "filter": self._filters[0].name,
            "model": lm.describe() | {"baseline_ids": baseline, "prompt_variant": variant, "chat_template": template},
            "data": {
                "source": self._loaded.source if self._loaded else self.config.dataset_path,
                "rows": len(self.documents.docs),
                "whole": self._loaded.whole if self._loaded else True,
                "num_docs": self.options.num_docs,
                "limit": self._limit,
            },
        }
        self.config.metadata = {**(self.config.metadata or {}), HARNESS_KEY: about}
        if lm.rank == 0:
            print(f"{self.config.task} signature: {self._signature}", file=sys.stderr)

    # Results

    @property
    def _predicts_only(self) -> bool:
        return "bypass" in self._metric_fn_list

    def process_results(self, doc: Doc, results: list[Any]) -> dict[str, Any]:
        records = self._records[id(doc)]
        if self._predicts_only:
            return SampleResult({"id": records[0].id, "bypass": None}, {"bypass": None})
        own = super().process_results(doc, results) if self._metric_fn_list or self.config.process_results else {}
        logged, cells = self._tabulator.tabulate(doc, records, own)
        self._aggregation_list.update({key: aggregate for key, (aggregate, _) in cells.items() if key not in own})
        parts = {key: part for key, (_, part) in cells.items()}
        return SampleResult({**own, **logged, "signature": self._signature}, parts | own)

    def higher_is_better(self) -> dict[str, Any]:
        """The causal metrics describe a model, so they have no arrow."""
        return self._tabulator.directions | self._higher_is_better
