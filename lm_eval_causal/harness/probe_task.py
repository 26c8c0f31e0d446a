"""The base class of the hidden-state probe tasks (CLadder and multiple choice), which logs and stores results."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from lm_eval_causal.harness.base_task import BaseTask
from lm_eval_causal.harness.config import PROBE_OPTIONS, pick_options
from lm_eval_causal.harness.requests import NumberedDoc, SampleResult
from lm_eval_causal.probe.estimates import estimate, estimates
from lm_eval_causal.probe.settings import ProbeSettings
from lm_eval_causal.store.predictions import AnyPrediction
from lm_eval_causal.store.probe_results import PROBE_KEYS
from lm_eval_causal.store.runs import Run

_PER_DOCUMENT = ("probe_acc", "output_acc", "gap")


class ProbeTask(BaseTask):
    """A task that reports a hidden-state probe's accuracy next to that of the model's own output."""

    predictions: Mapping[int, Sequence[AnyPrediction]]  # by doc_id, once the model has answered

    @property
    def probe_settings(self) -> ProbeSettings:
        """The probe's seed and number of label permutations, from the task's metadata."""
        options = pick_options(self.config.metadata or {}, PROBE_OPTIONS)
        return ProbeSettings(options.get("probe_seed", 0), options.get("permutations", ProbeSettings.permutations))

    def store_results(self, predictions: Sequence[AnyPrediction]) -> None:
        """Store the probe's results in the task's metadata, once the predictions of all processes are gathered."""
        raise NotImplementedError

    def store_probe(self, run: Run, members: Sequence[str]) -> None:
        """Store the results of a probe run that covers the items of all the tasks in `members`."""
        assert run.probe
        self.store_conclusion(run, members=members, results=run.probe.summary())

    def process_results(self, doc: NumberedDoc, responses: list[Any]) -> SampleResult:
        """Build one document's logged sample, with the probe's and the model's predictions for all its questions."""
        if self.predicts_only:
            return SampleResult({"id": doc["id"], "bypass": None}, {"bypass": None}, None, [])
        predictions = self.predictions[doc.doc_id]
        logged: dict[str, Any] = {
            "id": self.id_of(doc),
            **{name: estimate(name, predictions).value for name in _PER_DOCUMENT},
        }
        logged |= {"items": list(map(asdict, predictions)), "signature": str(self.description_of_run.signature)}
        return SampleResult(logged, {}, predictions, list(_PER_DOCUMENT))

    def id_of(self, doc: NumberedDoc) -> str:
        """Return the id to log for a document in its sample."""
        return doc["id"]

    def table(self, documents: Sequence[Any], own_table: Mapping[str, Any], filter_name: str) -> dict[str, Any]:
        # Sort by id, so that the result does not depend on the order in which processes were gathered.
        predictions = sorted((one for predictions in documents for one in predictions), key=lambda one: one.id)
        self.store_results(predictions)
        table: dict[str, Any] = {}
        for name, found in estimates(predictions).items():
            table |= {name: found.value, f"{name}_stderr": found.stderr}
        return table

    def higher_is_better(self) -> dict[str, Any]:
        """Return `higher_is_better` by metric. Control scores and the probe-minus-model accuracy gap are omitted."""
        return {name: True for name, key in PROBE_KEYS.items() if key.higher_is_better}
