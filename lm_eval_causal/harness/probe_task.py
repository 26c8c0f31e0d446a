"""What the probe's two kinds of task share: their samples, their table, and how they store their results."""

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
    """A task that reports the probe beside the output."""

    predictions: Mapping[int, Sequence[AnyPrediction]]  # by doc_id, once the model has answered

    @property
    def probe_settings(self) -> ProbeSettings:
        """The user's options."""
        options = pick_options(self.config.metadata or {}, PROBE_OPTIONS)
        return ProbeSettings(options.get("probe_seed", 0), options.get("permutations", ProbeSettings.permutations))

    def store_results(self, predictions: Sequence[AnyPrediction]) -> None:
        """Store the run, now that the predictions of all processes are known."""
        raise NotImplementedError

    def store_probe(self, run: Run, members: Sequence[str]) -> None:
        """Store a run whose items are those of the tasks `members`."""
        assert run.probe
        self.store_conclusion(run, members=members, results=run.probe.summary())

    def process_results(self, doc: NumberedDoc, responses: list[Any]) -> SampleResult:
        """Build one document's sample, with the predictions for all its items."""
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
        """Name a document in its sample."""
        return doc["id"]

    def table(self, documents: Sequence[Any], own_table: Mapping[str, Any], filter_name: str) -> dict[str, Any]:
        # In one order, however the processes' documents were gathered.
        predictions = sorted((one for predictions in documents for one in predictions), key=lambda one: one.id)
        self.store_results(predictions)
        table: dict[str, Any] = {}
        for name, found in estimates(predictions).items():
            table |= {name: found.value, f"{name}_stderr": found.stderr}
        return table

    def higher_is_better(self) -> dict[str, Any]:
        """The gap and the controls describe a model, so they have no arrow."""
        return {name: True for name, key in PROBE_KEYS.items() if key.higher_is_better}
