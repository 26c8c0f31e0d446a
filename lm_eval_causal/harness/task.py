"""Defines `CausalTask`, a harness task that also reports our metrics. It delegates all scoring to the pipeline.

`jobs.py` turns its documents into a `Job`, `run_job` turns that into a `Run`, and `results.py` turns the run's records
into the harness's samples and table.
"""

import logging
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Self

import datasets
from lm_eval.api.task import ConfigurableTask

from lm_eval_causal.analysis.entries import Entry
from lm_eval_causal.core.decoding import LENGTH_NAMES
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.keys import Keys
from lm_eval_causal.core.records import Record, Records
from lm_eval_causal.data import sources
from lm_eval_causal.data.cells import texts
from lm_eval_causal.data.own_items import own_items
from lm_eval_causal.harness import results
from lm_eval_causal.harness.base_task import Answering, BaseTask, Selection
from lm_eval_causal.harness.check_sample import CheckSample
from lm_eval_causal.harness.config import CHOICE_TYPES, Setup, split_config, task_options
from lm_eval_causal.harness.documents import Document, Documents, checking_first_options
from lm_eval_causal.harness.jobs import JobBuilder
from lm_eval_causal.harness.registration import runs_as_command
from lm_eval_causal.harness.requests import NumberedDoc, SampleResult, TaskRequest
from lm_eval_causal.items.fields import Doc
from lm_eval_causal.metrics.base import Metric
from lm_eval_causal.metrics.duplicates import DUPLICATES
from lm_eval_causal.metrics.registry import keys_of
from lm_eval_causal.prompts.stopping import can_think
from lm_eval_causal.scoring.job import Job
from lm_eval_causal.scoring.pipeline import check_job, run_job
from lm_eval_causal.stats.intervals import SampleMean
from lm_eval_causal.store.keys import own_keys_of
from lm_eval_causal.store.runs import Run

log = logging.getLogger(__name__)


class CausalTask(BaseTask):
    """Name it in a task's YAML as `class: !function lm_eval_causal.CausalTask`.

    Args:
        config: The task's YAML, with any `causal:` section that docs/tasks.md describes.
    """

    def __init__(self, config: Mapping[str, Any]) -> None:
        setup, config = split_config(config)
        self._set_up(setup, config.get("output_type"), config.get("metadata"))
        with checking_first_options():
            super().__init__(config=config)

    @classmethod
    def from_stock(cls, stock: ConfigurableTask) -> Self:
        """Convert a task that the harness has built to this class, keeping its data, prompts, filters and metrics."""
        task = cls.__new__(cls)
        task.__dict__.update(stock.__dict__)
        task._set_up(Setup(as_stock=True, by_name=True), stock.OUTPUT_TYPE, stock.config.metadata)
        task._refuse_data_file()
        return task

    def _set_up(self, setup: Setup, output_type: str | None, metadata: Mapping[str, Any] | None) -> None:
        self.setup = setup
        self.options = task_options(metadata or {}, setup, has_options=output_type in CHOICE_TYPES)
        self._loaded: sources.Loaded | None = None  # our own data set, if the task names one
        self._fewshot_seed: int | None = None
        self._user_named_stops = False
        self._records: dict[int, list[Record]] = {}  # by doc_id, one for each repeat
        self._can_think = False
        self._think_end = ""
        self._metrics: Sequence[Metric] = ()
        self._samples: dict[int, deque[SampleResult]] = {}  # by doc_id, one for each filter that is still to be logged
        self.check_sample = CheckSample()  # a group replaces it with one for all its tasks
        self.keys: Keys = {}
        self.means: dict[str, SampleMean] = {}  # the means of the checks' metrics, for its group to average

    # Methods that load and select the task's documents

    def download(self, dataset_kwargs: dict[str, Any] | None = None, **kwargs: Any) -> None:
        """Load one of our data sets or the user's `data_file`. For any other data set, use the harness's loader."""
        if self.setup.data:
            self._loaded = sources.load(self.setup.data, self.options.data_file, encoding=self.options.encoding)
            # Sorted, so that few-shot examples do not depend on the order of the file's rows.
            self.dataset = {"test": datasets.Dataset.from_list(sorted(self._loaded.rows, key=lambda row: row["id"]))}
        else:
            self._refuse_data_file()
            super().download(dataset_kwargs, **kwargs)

    def _refuse_data_file(self) -> None:
        if self.options.data_file and self.config.custom_dataset is not own_items:
            raise InputError(f"{self.config.task} loads its own data set, so data_file cannot be used with it.")

    @cached_property
    def eval_docs(self) -> Any:
        """The first `num_docs` documents of the split. The harness's --limit then takes the first of these."""
        split = self._whole_split
        if not len(split):
            raise InputError(f"{self.config.task} has no documents. Check its data set and split.")
        count = len(split) if self.options.num_docs == "all" else min(len(split), int(self.options.num_docs))
        return split.select(range(count), keep_in_memory=True)

    @cached_property
    def _whole_split(self) -> Any:
        return super().eval_docs

    @cached_property
    def documents(self) -> Documents:
        """All the documents of the split, with the fields that their prompts use and each field's role."""
        return Documents.of(self, list(self._whole_split), self.setup, self.options.settings)

    def _document_at(self, index: int) -> Document:
        """Return document `index`: in data set order if scores must match the harness's, or else in shuffled order."""
        return (self.documents.as_listed if self.setup.as_stock else self.documents.hashed)[index]

    def doc_at(self, index: int) -> Doc:
        return self._document_at(index).doc

    def shard(self, indices: Sequence[int], rank: int, world_size: int) -> Sequence[int]:
        return self.documents.shard([self._document_at(index) for index in indices], rank, world_size)

    def doc_to_target(self, doc: Mapping[str, Any], doc_to_target: Any = None) -> Any:
        """Return the target for few-shot examples: the task's own, or else the document's first reference."""
        if self.config.doc_to_target is not None:
            return super().doc_to_target(doc, doc_to_target)
        references = texts(doc.get(self.setup.references or ""), "a reference")
        return references[0] if references else ""

    # Methods that receive the harness's command-line settings

    def set_config(self, key: str, value: Any, update: bool = False) -> None:
        """Set a config value. A length in --gen_kwargs (`max_gen_toks` or an alias) replaces the task's length limit.

        In NAME_causal it does not, since the harness keeps both and prefers the name that comes first in its list.
        """
        if key == "generation_kwargs":
            self._user_named_stops |= "until" in value
            own = self.config.generation_kwargs
            names_length = any(value.get(name) is not None for name in LENGTH_NAMES)
            if update and own and names_length and self.setup.by_name:
                self._warn_of_unused_length({**own, **value}, value)
            elif update and own and names_length:
                super().set_config(key, {name: setting for name, setting in own.items() if name not in LENGTH_NAMES})
        super().set_config(key, value, update)

    def _warn_of_unused_length(self, merged: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        used = next(name for name in LENGTH_NAMES if merged.get(name) is not None)
        if used not in given:
            message = "As under `hf`, %s keeps its own %s=%s. To change that, use this name in --gen_kwargs."
            log.warning(message, self.config.task, used, merged[used])

    def set_fewshot_seed(self, seed: int | None = None) -> None:
        """Set the few-shot seed, and remember it, since runs with different few-shot examples are not comparable."""
        super().set_fewshot_seed(seed)
        self._fewshot_seed = seed

    # Methods that run during evaluation, in this order: `build_requests`, `prepare`, `process_results` and `table`

    def build_requests(self, selection: Selection, doc_ids: Sequence[int]) -> list[TaskRequest]:
        self._check_selection(selection)
        self._builder = JobBuilder(
            task=self,
            setup=self.setup,
            options=self.options,
            loaded=self._loaded,
            documents=self.documents,
            selected=[self._document_at(index) for index in selection.indices],
            selection=selection,
            fewshot_seed=self._fewshot_seed,
            user_named_stops=self._user_named_stops,
            check_sample=self.check_sample,
        )
        self.check_sample.add(self.config.task, self.documents, self._builder.selected)
        return [request for doc_id in doc_ids for request in self._builder.requests(doc_id)]

    def prepare(self, lm: Any, requests: Sequence[TaskRequest]) -> Answering:
        if self.OUTPUT_TYPE in CHOICE_TYPES:
            lm.require_no_thinking([self.config.task])
        job = self._builder.job(lm, requests)
        check_job(job, self._builder.language_model(lm))
        return partial(self._answer, lm, requests, job)

    def _answer(self, lm: Any, requests: Sequence[TaskRequest], job: Job) -> list[Any]:
        """Run the model, and return responses for the harness's filters. Our scores are kept for `process_results`."""
        self.announce(lm, job.signature)
        model = self._builder.language_model(lm)
        run = run_job(job, model, lm.causal_cache, progress=lm.rank == 0, warn=not runs_as_command())
        self.store_description(run.description)
        self._can_think = job.examples[0].is_generated and can_think(job.codec(model), job.decoding)
        self._metrics = job.metrics

        # Match results to documents: multiple choice has one result per document, and generation one per request.
        has_options = self.OUTPUT_TYPE in CHOICE_TYPES
        doc_ids = [request.doc_id for request in requests]
        example_doc_ids = list(dict.fromkeys(doc_ids)) if has_options else doc_ids
        self._think_end = job.think_end
        self._samples = {}
        self._records = defaultdict(list)
        for doc_id, record in zip(example_doc_ids, run.records or (), strict=True):
            self._records[doc_id].append(record)

        if has_options:
            replies = dict(zip(example_doc_ids, run.replies, strict=True))
            return [replies[request.doc_id].likelihoods[request.idx] for request in requests]
        settings = self._builder.generation_kwargs(lm)
        # Update each request's logged arguments: prompt, generation settings, and a hash of its comparison questions.
        for request, reply in zip(requests, run.replies, strict=True):
            _, _, pool_hash = request.arguments
            request.arguments = (reply.prompt, settings, pool_hash)  # so that the log has the real prompt
        return [reply.text for reply in run.replies]

    def process_results(self, doc: NumberedDoc, responses: list[Any]) -> SampleResult:
        """Return a document's sample for one filter. The harness calls this once per filter, in the filters' order.

        The result holds the sample to log, the metrics that the harness aggregates, the records that go on to `table`,
        and the names that the sample lists as its metrics.
        """
        records = self._records[doc.doc_id]
        if self.predicts_only:
            no_metric = {"bypass": None}  # the harness's stand-in metric under --predict_only
            logged = {"id": records[0].id, **no_metric}
            return SampleResult(logged, metrics=no_metric, for_the_table=None, listed=[])
        if not self._samples:  # the first call, by when every filter has been applied
            self._samples = results.samples(self._builder, self._records, self._think_end)
        return self._samples[doc.doc_id].popleft()

    def table(self, documents: Sequence[Any], own_table: Mapping[str, Any], filter_name: str) -> dict[str, Any]:
        """Build our rows of the results table from the records that `process_results` returned in every process.

        Each of `documents` is the list of one document's records, which has a record for each repeat.
        Under the first filter, this also adds the run's counts and its verdict to the stored description.
        """
        documents = sorted(documents, key=lambda repeats: repeats[0].doc_id)
        layout = results.layout(self._builder, documents, own_table, self._can_think)
        table = results.table(documents, layout, own_table)
        if filter_name == self.first_filter:
            numbers = {
                key: value if isinstance(value, int | float) else None for key, value in (table | {**own_table}).items()
            }
            records = Records(record for repeats in documents for record in repeats)
            own_keys = own_keys_of(self.own_directions, {key: numbers[key] for key in own_table}, records)
            self.keys = keys_of(numbers, own_keys, self._metrics)
            metrics = numbers | {"documents": len(documents)}
            run = Run.of(self.description_of_run, metrics=metrics, records=records, keys=self.keys).with_causal_means()
            self.store_conclusion(
                run, counts={**run.counts} | ({} if run.duplicates is None else {DUPLICATES: run.duplicates})
            )
            entry = Entry("", [run])
            self.means = {name: entry.mean(name) for name, key in self.keys.items() if key.role == "control"}
        return {key: value for key, value in table.items() if "," not in key}  # each filter has its own table

    def higher_is_better(self) -> dict[str, Any]:
        """Return `higher_is_better` by metric. The causal metrics are omitted, since they do not measure quality."""
        scores = [key for key in self.keys.values() if key.role != "causal" and key.higher_is_better is not None]
        return self.own_directions | {key.name: key.higher_is_better for key in scores if "," not in key.name}

    def _check_selection(self, selection: Selection) -> None:
        total = len(self.documents.as_listed)
        shots = self.config.num_fewshot or 0
        if shots and self.setup.data:
            with_answers = sum(bool(self.doc_to_target(document.doc)) for document in self.documents.as_listed)
            if shots >= with_answers:
                raise InputError(f"{self.config.task} lacks {shots} reference answers to show. Lower --num_fewshot.")
        taken = len(selection.indices)
        is_capped_by_num_docs = taken == len(self.eval_docs) and taken < total
        user_asked_for_more = selection.limit is None or selection.limit > taken
        if is_capped_by_num_docs and user_asked_for_more:
            log.warning(
                "%s takes %d of %d documents. The option num_docs changes that.", self.config.task, taken, total
            )
