"""The base class of our scoring tasks and probe tasks, which plugs them into the harness's evaluator.

The evaluator calls a task in this order, and the methods in brackets are those that a subclass writes:

1. `build_all_requests` [`build_requests`], before the task has seen the model.
2. The model's `causal_requests` [`prepare`], which checks the requests and then answers them.
3. `process_results`, for each document of `doc_iterator` under each filter.
4. `aggregate` [`table`], in the first process only, with the results of all processes.
"""

import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from lm_eval.api.task import ConfigurableTask

from lm_eval_causal.analysis.findings.verdicts import findings_of
from lm_eval_causal.core.description import RunDescription
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.harness import patches
from lm_eval_causal.harness.internals import TaskInternals
from lm_eval_causal.harness.registration import runs_as_command
from lm_eval_causal.harness.requests import FOR_THE_TABLE, NumberedDoc, TaskRequest
from lm_eval_causal.items.fields import Doc
from lm_eval_causal.report.wording.verdict import verdict_of
from lm_eval_causal.stats.aggregators import UNKNOWN
from lm_eval_causal.store.folders import HARNESS_KEYS
from lm_eval_causal.store.keys import dump_keys
from lm_eval_causal.store.runs import Run

log = logging.getLogger(__name__)

patches.support_our_tasks()

Gathered = Mapping[tuple[str, str], list[Any]]  # each document's value, by metric and filter
Answering = Callable[[], list[Any]]  # runs the model, and returns the response to each request

_PROMPT_FLAGS = ("system_instruction", "apply_chat_template", "fewshot_as_multiturn", "chat_template")


@dataclass(frozen=True)
class Selection:
    """Which documents the harness evaluates, and the flags that shape their prompts."""

    indices: Sequence[int]  # indices into `eval_docs`. The harness's `doc_id` is a position in this list
    limit: int | None
    flags: Mapping[str, Any]  # the keywords of `fewshot_context` that the user has set


class BaseTask(TaskInternals, ConfigurableTask):
    """Base class for harness tasks that send custom requests to our models, and add their own rows to the results."""

    description_of_run: RunDescription  # set once the model is known

    def doc_at(self, index: int) -> Doc:
        """The document at `index` of `eval_docs`."""
        raise NotImplementedError

    def build_requests(self, selection: Selection, doc_ids: Sequence[int]) -> list[TaskRequest]:
        """Build the requests for the documents that this process evaluates."""
        raise NotImplementedError

    def prepare(self, lm: Any, requests: Sequence[TaskRequest]) -> Answering:
        """Validate the requests without running the model, and return a function that runs the model on them."""
        raise NotImplementedError

    def table(self, documents: Sequence[Any], own_table: Mapping[str, Any], filter_name: str) -> dict[str, Any]:
        """Build the extra rows that this task adds to the harness's results table, under one answer filter.

        Args:
            documents: Each document's `for_the_table`, as `process_results` gave it.
            own_table: The task's own metrics, as the harness has aggregated them.
            filter_name: The filter.
        """
        raise NotImplementedError

    def shard(self, indices: Sequence[int], rank: int, world_size: int) -> Sequence[int]:
        """Return the positions in `indices` of the documents that process `rank` evaluates."""
        return range(rank, len(indices), world_size)

    def build_all_requests(
        self, *, limit: int | None = None, samples: Any = None, rank: int = 0, world_size: int = 1, **flags: Any
    ) -> None:
        """Build the requests, bypassing the harness's request cache, which would be stale if task options changed."""
        prompt_flags = {name: flags[name] for name in _PROMPT_FLAGS if name in flags}
        selection = Selection(self._selected_indices(limit, samples), limit, prompt_flags)
        docs = self.doc_iterator(rank=rank, limit=limit, world_size=world_size, samples=samples)
        self.set_requests(self.build_requests(selection, [doc_id for doc_id, _ in docs]))

    def doc_iterator(
        self, *, rank: int = 0, limit: int | None = None, world_size: int = 1, samples: list[int] | None = None
    ) -> Iterator[tuple[int, NumberedDoc]]:
        """Yield the documents that process `rank` evaluates, each with its `doc_id`."""
        indices = self._selected_indices(limit, samples)
        if len(indices) < world_size:
            raise InputError(
                f"{world_size} processes cannot share {len(indices)} document(s). Use fewer, or a higher --limit."
            )
        for doc_id in self.shard(indices, rank, world_size):
            doc = NumberedDoc(self.doc_at(indices[doc_id]))
            doc.doc_id = doc_id
            yield doc_id, doc

    def aggregate(
        self, gathered: Gathered, aggregate_own: Callable[[Gathered], tuple[dict[str, Any], int]]
    ) -> tuple[dict[str, Any], int]:
        """Return the task's results by "metric,filter", and its document count. Called through `patches.py`.

        Args:
            gathered: The results of every process.
            aggregate_own: The harness's own way to aggregate, which the task's own metrics go through.
        """
        results, count = aggregate_own({key: values for key, values in gathered.items() if key[0] != FOR_THE_TABLE})
        for (metric, filter_name), documents in gathered.items():
            if metric != FOR_THE_TABLE or self.predicts_only:
                continue
            count = len(documents)
            suffix = f",{filter_name}"
            own_table = {key.removesuffix(suffix): value for key, value in results.items() if key.endswith(suffix)}
            for key, value in self.table(documents, own_table, filter_name).items():
                is_unknown_error = value is None and key.endswith("_stderr")
                results[key + suffix] = UNKNOWN if is_unknown_error else value
        return results, count

    @property
    def predicts_only(self) -> bool:
        """Whether the harness runs with --predict_only."""
        return "bypass" in self.own_metrics

    @property
    def has_own_metrics(self) -> bool:
        """Whether the task defines any metric."""
        return bool(self.own_metrics or self.config.process_results)

    def store_description(self, description: RunDescription, **more: Any) -> None:
        """Put the run's description into the task's metadata, which the harness stores with the results."""
        self.description_of_run = description
        described = asdict(description) | {"signature": str(description.signature), "filter": self.first_filter}
        self.config.metadata = {**(self.config.metadata or {}), HARNESS_KEYS[description.kind]: described | more}

    def store_conclusion(self, run: Run, **more: Any) -> None:
        """Store a finished run's description, metric definitions and conclusions in the task's metadata, so that
        reports need no logged samples.
        """
        findings = findings_of(run)
        verdict = verdict_of(findings).sentences
        if not runs_as_command():  # the `lm_eval` command prints the verdict below its table
            log.info("%s", "\n  ".join(verdict))
        stored = {"keys": dump_keys(run.keys), "findings": list(map(asdict, findings)), "verdict": verdict}
        self.store_description(run.description, **stored, **more)

    def announce(self, lm: Any, signature: str) -> None:
        """Print the run's signature (the settings that make scores comparable), as sacreBLEU does."""
        if lm.rank == 0:
            print(f"{self.config.task} signature: {signature}", file=sys.stderr)

    def _selected_indices(self, limit: int | None, samples: list[int] | None) -> Sequence[int]:
        available = range(len(self.eval_docs))
        if samples and (len(set(samples)) < len(samples) or not all(index in available for index in samples)):
            raise InputError(f"--samples for {self.config.task} must be distinct numbers from 0 to {available[-1]}.")
        return samples or available[: limit or None]
