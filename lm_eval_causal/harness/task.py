"""A harness task that also reports the causal metrics. Our own tasks and anyone's are this class."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any

import datasets

from lm_eval_causal.core.decoding import LENGTH_NAMES, Decoding
from lm_eval_causal.core.description import DataDescription
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.records import Record
from lm_eval_causal.data import sources
from lm_eval_causal.data.cells import texts
from lm_eval_causal.harness.base_task import BaseTask
from lm_eval_causal.harness.config import split_config, task_options
from lm_eval_causal.harness.documents import Document, Documents
from lm_eval_causal.harness.fields import Doc
from lm_eval_causal.harness.prompting import PromptBuilder
from lm_eval_causal.harness.requests import SampleResult, TaskRequest
from lm_eval_causal.harness.samples import Tabulator
from lm_eval_causal.metrics.flags import count_answers
from lm_eval_causal.metrics.registry import METRICS
from lm_eval_causal.prompts.codec import Codec
from lm_eval_causal.prompts.stopping import can_think
from lm_eval_causal.scoring.job import Job, signature
from lm_eval_causal.scoring.pipeline import Pipeline
from lm_eval_causal.store.folders import HARNESS_KEYS

log = logging.getLogger(__name__)

_HF_MAX_GEN_TOKS = 256
_ADDRESS = re.compile(r" at 0x[0-9a-f]+(?=>)")
_PROMPT_KEYS = ("doc_to_text", "description", "gen_prefix", "target_delimiter", "fewshot_delimiter")
_PROMPT_FLAGS = ("system_instruction", "apply_chat_template", "fewshot_as_multiturn", "chat_template")


class CausalTask(BaseTask):
    """Name it in a task's YAML as `class: !function lm_eval_causal.CausalTask`."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.setup, config = split_config(config)
        self.options = task_options(config.get("metadata") or {})
        self._loaded: sources.Loaded | None = None
        self._example_seed: int | None = None
        self._records: dict[int, list[Record]] = {}
        super().__init__(config=config)
        written = self.config.to_dict()
        wording = (written.get(key) for key in _PROMPT_KEYS)  # a partial function is written with its address
        self._wording = [text and _ADDRESS.sub("", str(text)) for text in wording], self.setup.variants
        self._base = {"doc_to_text": self.config.doc_to_text, "until": self.config.generation_kwargs["until"]}
        self.docs = [document.doc for document in self._ordered]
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
        templates = [self.config.doc_to_text, self.config.description, self.config.gen_prefix]
        templates += [variant.get("doc_to_text") for variant in self.setup.variants.values()]
        return Documents(docs, list(filter(None, templates)), self.setup.body, self.options.scoring)

    @property
    def _ordered(self) -> list[Document]:
        return self.documents.hashed

    @cached_property
    def eval_docs(self) -> Any:
        """The first `num_docs`. Pools draw on all the documents, so no score depends on that number."""
        count = None if self.options.num_docs == "all" else int(self.options.num_docs)
        return self._whole_split.select([document.number for document in self._ordered[:count]], keep_in_memory=True)

    def shard(self, indices: Sequence[int], rank: int, world_size: int) -> Sequence[int]:
        return self.documents.shard([self._ordered[index] for index in indices], rank, world_size)

    def doc_to_target(self, doc: Mapping[str, Any], doc_to_target: Any = None) -> Any:
        if self.config.doc_to_target is not None:
            return super().doc_to_target(doc, doc_to_target)
        return next(iter(texts(doc.get(self.setup.references or ""), "a reference")), "")

    # Requests

    def set_config(self, key: str, value: Any, update: bool = False) -> None:
        """A length from --gen_kwargs replaces the task's own, under whichever of its names either is given."""
        if key == "generation_kwargs" and update and any(value.get(name) is not None for name in LENGTH_NAMES):
            kept = {name: one for name, one in self.config.generation_kwargs.items() if name not in LENGTH_NAMES}
            super().set_config(key, kept)
        super().set_config(key, value, update)

    def set_fewshot_seed(self, seed: int | None = None) -> None:
        super().set_fewshot_seed(seed)
        self._example_seed = seed

    def build_requests(self, docs: Sequence[tuple[int, Doc]]) -> list[Any]:
        count, available = self.config.num_fewshot or 0, len(self.eval_docs)
        if count and self.setup.data and count >= sum(bool(self.doc_to_target(doc)) for doc in self.docs):
            raise InputError(f"{self.config.task} lacks {count} reference answers to show. Lower --num_fewshot.")
        if available < len(self.docs) and (self.limit or math.inf) > available == len(self.indices):
            message = "%s takes %d of %d documents. The option num_docs changes that."
            log.warning(message, self.config.task, available, len(self.docs))
        flags = {key: self.flags[key] for key in _PROMPT_FLAGS if key in self.flags}
        drawn_for = None if self.options.shared_examples else self.documents.as_listed
        self._prompts = PromptBuilder.of(self, flags, self._example_seed, drawn_for)
        self._use_variant(seq2seq=False)
        requests, pools = [], self.documents.pools
        for place, doc in docs:
            document = self._document(place)
            pool = fingerprint(pools.members(pools.block_of(document.question_id)))
            arguments = self._prompts.question(document).render(document.fields), self.config.generation_kwargs, pool
            requests.append(TaskRequest.of(self, place, doc, arguments))
        return requests

    def _document(self, place: int) -> Document:
        return self._ordered[self.indices[place]]

    def _use_variant(self, seq2seq: bool) -> tuple[str, Any]:
        """Word the prompt for this kind of model. Returns the variant's name and its stop strings."""
        name = "chat" if self.flags.get("apply_chat_template") else "seq2seq" if seq2seq else "base"
        variant = {**self._base, **self.setup.variants.get(name, {})}
        if self.setup.variants:
            self.config.doc_to_text = self.fewshot_cfg.doc_to_text = variant["doc_to_text"]
        requested = self.config.generation_kwargs["until"]
        return name, variant["until"] if requested is self._base["until"] else requested

    def prepare(self, lm: Any, requests: Sequence[TaskRequest]) -> Callable[[], list[str]]:
        """Filters get the text, and the records wait here for `process_results`."""
        codec = lm.codec()
        variant, until = self._use_variant(codec.info.seq2seq)
        settings = {**self.config.generation_kwargs, "until": until}
        decoding = Decoding.read(settings, _HF_MAX_GEN_TOKS, think_end=lm.think_end_token)
        decoding = replace(decoding, seed=lm.seed) if decoding.samples else decoding
        job = self._job(codec, [request.doc_id for request in requests], variant, decoding)
        pipeline = Pipeline(lm.causal_backend, codec, job, lm.causal_cache, () if self.predicts_only else METRICS)
        self.record_run(lm, "causal", pipeline.describe())
        if not self.predicts_only:
            self._tabulator.prepare(job.questions.values(), can_think(codec, decoding))

        def respond() -> list[str]:
            results = pipeline.run(progress=lm.rank == 0)
            self._records = defaultdict(list)
            for request, result in zip(requests, results, strict=True):
                request.arguments = (result.prompt, settings, request.arguments[2])
                self._records[id(request.doc)].append(result.record)
            return [result.response for result in results]

        return respond

    def _job(self, codec: Codec, places: Sequence[int], variant: str, decoding: Decoding) -> Job:
        """A place that comes again is a repeat."""
        documents, options, prompts = self.documents, self.options.scoring, self._prompts.for_model(codec)
        questions = {question: prompts.question(document) for question, document in documents.first.items()}
        items = []
        for place, repeats in groupby(places):
            document = self._document(place)
            pool = [
                documents.first[one] for one in documents.pools.members(documents.pools.block_of(document.question_id))
            ]
            item = self._tabulator.item(documents.ids[document.number], questions[document.question_id], document.doc)
            if prompts.own_examples or documents.first[document.question_id] is not document:
                item = replace(item, question=prompts.question(document))
            if prompts.own_examples:
                item = replace(item, pool=[prompts.question(other, beside=document) for other in pool])
            items += [replace(item, repeat=number) for number, _ in enumerate(repeats)]

        # The signature has the task's stop strings, not the variant's, so that all kinds of model share it.
        asked = replace(decoding, stop=Decoding.read({"until": self.config.generation_kwargs["until"]}).stop)
        count, system = self.config.num_fewshot or 0, self.flags.get("system_instruction")
        examples = [self._example_seed if count else None, *["own"] * bool(prompts.own_examples)]
        wording = fingerprint(self._wording, system, count, *examples, digits=12)
        signed = signature((self._loaded or documents).fingerprint, wording, documents.pools, options, asked)
        data = self._loaded.describe() if self._loaded else DataDescription(self.config.dataset_path, len(self.docs))
        data = replace(data, num_docs=self.options.num_docs, limit=self.limit)
        task, chinese = self.config.task, self.setup.cmrc or None
        return Job(task, items, questions, documents.pools, options, decoding, signed, data, variant, chinese=chinese)

    # Results

    def process_results(self, doc: Doc, results: list[Any]) -> dict[str, Any]:
        records = self._records[id(doc)]
        if self.predicts_only:
            return SampleResult({"id": records[0].id, "bypass": None}, {"bypass": None})
        own = super().process_results(doc, results) if self.own_metrics or self.config.process_results else {}
        logged, cells = self._tabulator.tabulate(records, own, self.own_aggregators)
        # The harness gathers each document's part of a key from every process, and has no other step after that.
        cells["empty_answers"] = self._conclude, records
        self.own_aggregators.update({key: aggregate for key, (aggregate, _) in cells.items() if key not in own})
        parts = {key: part for key, (_, part) in cells.items()}
        return SampleResult(logged | {"signature": self.signature}, parts | own)

    def _conclude(self, documents: Sequence[Sequence[Record]]) -> int:
        """Record what the table has no row for, and return the number of empty answers."""
        counts = self.config.metadata[HARNESS_KEYS["causal"]].setdefault("counts", count_answers(documents))
        return counts["empty_answers"]

    def higher_is_better(self) -> dict[str, Any]:
        """The causal metrics describe a model, so they have no arrow."""
        return self._tabulator.directions | self.own_directions
