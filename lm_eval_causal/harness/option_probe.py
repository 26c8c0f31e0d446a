"""`NAME_tongue_tie`: a hidden-state probe on a multiple-choice harness task, using that task's own prompts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from lm_eval_causal.core.description import RunDescription
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.examples import Example
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.harness.base_task import Answering, Selection
from lm_eval_causal.harness.documents import name_of
from lm_eval_causal.harness.probe_task import ProbeTask
from lm_eval_causal.harness.requests import NumberedDoc, TaskRequest
from lm_eval_causal.harness.task import CausalTask
from lm_eval_causal.probe.option_items import OptionItem
from lm_eval_causal.probe.settings import ProbeSettings
from lm_eval_causal.probe.states import state_backend
from lm_eval_causal.scoring.job import Job
from lm_eval_causal.store.folders import HARNESS_KEYS, PROBE_MEMBER
from lm_eval_causal.store.predictions import AnyPrediction, OptionPrediction
from lm_eval_causal.store.runs import Run


def _fault_of(example: Example) -> str | None:
    """Return the reason why an example cannot be used to fit or test a probe, or None if it can."""
    if not (example.choices and any(text.strip() for text in example.choices.texts)):
        return "its options are empty"
    return None if example.choices.right else "its key is null, or names none of its options"


class SharedProbe:
    """One hidden-state probe shared by all tasks of a group (or by one task). It runs after every task is added."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._jobs: dict[str, Job] = {}
        self._lm: Any = None
        self._settings = ProbeSettings()

    @property
    def tasks(self) -> list[str]:
        """The names of the tasks whose documents have been added to this probe."""
        return list(self._jobs)

    def add(self, job: Job, lm: Any, settings: ProbeSettings) -> None:
        """Add a task's documents to the probe, and discard any probe results computed earlier."""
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


class OptionProbeTask(ProbeTask, CausalTask):
    """A task that builds its examples as `CausalTask` does, but passes them to a `SharedProbe` instead of scoring."""

    shared: SharedProbe

    def build_requests(self, selection: Selection, doc_ids: Sequence[int]) -> list[TaskRequest]:
        if self.predicts_only:
            raise InputError(f"{self.config.task} is fitted to the right answers, so leave out --predict_only.")
        self._indices = selection.indices
        super().build_requests(selection, [])
        return [self._builder.requests(doc_id)[0] for doc_id in doc_ids]

    def prepare(self, lm: Any, requests: Sequence[TaskRequest]) -> Answering:
        """Add all the task's documents to the probe. Every process uses them all, since cross-validation needs them."""
        lm.require_no_thinking([self.config.task])
        state_backend(lm.language_model)
        everything = [one for doc_id in range(len(self._builder.selected)) for one in self._builder.requests(doc_id)]
        job = self._builder.job(lm, everything)
        for index, example in zip(self._indices, job.examples, strict=True):
            if fault := _fault_of(example):
                raise InputError(
                    f"The probe cannot use {name_of(self, self._document_at(index))}: {fault}. "
                    "Correct it in the data set, or drop it in process_docs."
                )
        self.shared.add(job, lm, self.probe_settings)
        return partial(self._choices, lm, requests)

    def _choices(self, lm: Any, requests: Sequence[TaskRequest]) -> list[str]:
        """Run the probe, and return for each request the option that the model itself (not the probe) chose."""
        run = self.shared.run
        assert run.probe
        everything = run.probe.predictions or ()
        own = [[one] for one in everything if isinstance(one, OptionPrediction) and one.task == self.task_name]
        self.predictions = dict(enumerate(own))
        self.description_of_run = run.description
        if self.task_name == self.shared.tasks[0]:
            self.announce(lm, run.signature)
        return [own[request.doc_id][0].answer_of("output") for request in requests]

    def id_of(self, doc: NumberedDoc) -> str:
        return self.predictions[doc.doc_id][0].id

    def store_results(self, predictions: Sequence[AnyPrediction]) -> None:
        """Store a group's probe results in its first task's metadata. The other tasks get only the group's name."""
        if self.task_name == self.shared.tasks[0]:
            self.store_probe(self.shared.run, self.shared.tasks)
        else:
            metadata = {
                key: value for key, value in (self.config.metadata or {}).items() if key != HARNESS_KEYS["probe"]
            }
            self.config.metadata = metadata | {PROBE_MEMBER: self.shared.name}
