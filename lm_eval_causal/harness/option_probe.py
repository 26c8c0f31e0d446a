"""`NAME_tongue_tie`: the probe on a multiple-choice task of the harness, under that task's own prompts."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any

from lm_eval_causal.core.description import RunDescription
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.examples import Example
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.harness.base_task import Answering, Selection
from lm_eval_causal.harness.config import PROBE_OPTIONS, pick_options
from lm_eval_causal.harness.documents import name_of
from lm_eval_causal.harness.requests import NumberedDoc, SampleResult, TaskRequest
from lm_eval_causal.harness.task import CausalTask
from lm_eval_causal.probe.estimates import estimate
from lm_eval_causal.probe.option_items import OptionItem
from lm_eval_causal.probe.reader import state_backend
from lm_eval_causal.probe.settings import ProbeSettings
from lm_eval_causal.report.probe.findings import findings, verdict
from lm_eval_causal.scoring.job import Job
from lm_eval_causal.store.folders import HARNESS_KEYS, PROBE_MEMBER
from lm_eval_causal.store.predictions import OptionPrediction
from lm_eval_causal.store.runs import Run

_PER_DOCUMENT = ("probe_acc", "output_acc", "gap")
_BLIND_KEYS = ("probe_blind_acc", "probe_minus_blind")
KEYS_OF_THE_PROBE = (
    *_PER_DOCUMENT,
    *_BLIND_KEYS,
    *("both_right", "tongue_tie", "parrot", "both_wrong", "text_only_acc", "shuffled_acc", "recalibrated_acc"),
)


def _fault_of(example: Example) -> str | None:
    """Say why a probe can be neither fitted to an example nor tested on it, if that is so."""
    if not (example.choices and any(text.strip() for text in example.choices.texts)):
        return "its options are empty"
    return None if example.choices.right else "its key is null, or names none of its options"


class SharedProbe:
    """One probe for all the tasks of a group, or for a single task. Each task adds its job, and then the probe runs."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._jobs: dict[str, Job] = {}
        self._lm: Any = None
        self._settings = ProbeSettings()

    @property
    def tasks(self) -> list[str]:
        """Those that have been added."""
        return list(self._jobs)

    def add(self, job: Job, lm: Any, settings: ProbeSettings) -> None:
        """Add a task's documents. This forgets the results of any earlier evaluation."""
        self._jobs[job.task] = job
        self._lm = lm
        self._settings = settings
        vars(self).pop("run", None)

    @cached_property
    def run(self) -> Run:
        """The probe's results on all the tasks."""
        from lm_eval_causal.probe.options import probe_options  # which is slow to import

        jobs = [self._jobs[task] for task in sorted(self._jobs)]
        items = [OptionItem.of(example, job.task, job.cluster_of(example)) for job in jobs for example in job.examples]
        results = probe_options(items, self._lm.language_model, self._settings, self._lm.causal_cache, self.name)

        first = jobs[0]
        wording = [(job.signature.parts["data"], job.signature.parts["prompt"]) for job in jobs]
        signature = self._settings.signature("options", fingerprint(wording, [item.id for item in items], digits=12))
        model = first.codec(self._lm.language_model).describe(first.prompt_variant)
        data = replace(first.data, rows=sum(job.data.rows for job in jobs))
        return Run.of_probe(RunDescription(task=self.name, signature=signature, model=model, data=data), results)


class OptionProbeTask(CausalTask):
    """It builds its examples as `CausalTask` does, but hands them to a `SharedProbe` in place of the pipeline."""

    KIND = "probe"
    shared: SharedProbe

    def build_requests(self, selection: Selection, doc_ids: Sequence[int]) -> list[TaskRequest]:
        if self.predicts_only:
            raise InputError(f"{self.config.task} is fitted to the right answers, so leave out --predict_only.")
        self._indices = selection.indices
        super().build_requests(selection, [])
        return [self._builder.requests(doc_id)[0] for doc_id in doc_ids]

    def prepare(self, lm: Any, requests: Sequence[TaskRequest]) -> Answering:
        """Every process reads all the documents and fits the same probe, since each fold needs the others' states."""
        lm.require_no_thinking([self.config.task])
        state_backend(lm.language_model)
        options = pick_options(self.config.metadata or {}, PROBE_OPTIONS)
        settings = ProbeSettings(options.get("probe_seed", 0), options.get("permutations", ProbeSettings.permutations))
        everything = [one for doc_id in range(len(self._builder.selected)) for one in self._builder.requests(doc_id)]
        job = self._builder.job(lm, everything)
        for index, example in zip(self._indices, job.examples, strict=True):
            if fault := _fault_of(example):
                raise InputError(
                    f"The probe cannot use {name_of(self, self._document_at(index))}: {fault}. "
                    "Correct it in the data set, or drop it in process_docs."
                )
        self.shared.add(job, lm, settings)
        return partial(self._choices, lm, requests)

    def _choices(self, lm: Any, requests: Sequence[TaskRequest]) -> list[str]:
        """A response is the option that the output chose. The first of the tasks stores the results of them all."""
        run = self.shared.run
        assert run.probe
        everything = run.probe.predictions or ()
        self._predictions = [
            one for one in everything if isinstance(one, OptionPrediction) and one.task == self.task_name
        ]
        if self.task_name == self.shared.tasks[0]:
            lines = [f"In short: {verdict(run.probe)}.", *findings(run.probe)]
            self.store_description(
                run.description, members=self.shared.tasks, results=run.probe.summary(), verdict=lines
            )
            self.announce(lm, run.signature)
        else:
            metadata = {
                key: value for key, value in (self.config.metadata or {}).items() if key != HARNESS_KEYS["probe"]
            }
            self.config.metadata = metadata | {PROBE_MEMBER: self.shared.name}
        return [self._predictions[request.doc_id].answer_of("output") for request in requests]

    def process_results(self, doc: NumberedDoc, responses: list[Any]) -> SampleResult:
        """One document's sample, with its prediction."""
        prediction = self._predictions[doc.doc_id]
        logged = {"id": prediction.id, **{key: estimate(key, [prediction]).value for key in _PER_DOCUMENT}}
        return SampleResult(logged | {"items": [asdict(prediction)]}, {}, prediction, list(_PER_DOCUMENT))

    def table(self, documents: Sequence[Any], own_table: Mapping[str, Any], filter_name: str) -> dict[str, Any]:
        table: dict[str, Any] = {}
        for key in KEYS_OF_THE_PROBE:
            found = estimate(key, documents)
            if found.value is not None:
                table |= {key: found.value, f"{key}_stderr": found.stderr}
        return table

    def higher_is_better(self) -> dict[str, Any]:
        """The gap and the controls describe a model, so they have no arrow."""
        return {"probe_acc": True, "output_acc": True}
