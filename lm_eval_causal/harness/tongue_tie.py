"""The hidden-state probe on CLadder (a causal reasoning benchmark), as a harness task. Each document is one held-out
cause-effect pair, and the probes are fitted on all training items.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import datasets

from lm_eval_causal.core.description import RunDescription
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data import sources
from lm_eval_causal.data.item_files import TEST, TRAIN
from lm_eval_causal.harness.base_task import Answering, Selection
from lm_eval_causal.harness.config import PROBE_OPTIONS, pick_options
from lm_eval_causal.harness.probe_task import ProbeTask
from lm_eval_causal.harness.requests import TaskRequest
from lm_eval_causal.items.fields import Doc
from lm_eval_causal.probe.cladder.items import NONSENSE, ProbeItem, Study, directions
from lm_eval_causal.probe.cladder.reader import Reader
from lm_eval_causal.probe.estimates import estimate, results_of
from lm_eval_causal.store.predictions import AnyPrediction
from lm_eval_causal.store.runs import Run


class TongueTieTask(ProbeTask):
    """The class of the probe tasks `cladder_tongue_tie` and `tongue_tie_demo`. `causal_data` names the data set."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        options = pick_options(config.get("metadata") or {}, PROBE_OPTIONS)
        for name in ("data_file", "encoding"):
            if not isinstance(options.get(name), str | None):
                raise InputError(f"{name} must be a string, not {options[name]!r}.")
        self._loaded = sources.load(config["causal_data"], options.get("data_file"), encoding=options.get("encoding"))
        self._study = directions(self._loaded.rows)
        self._items_by_edge = _items_by_edge(self._study)
        self._docs = [_as_doc(edge, items[0]) for edge, items in self._items_by_edge.items()]
        super().__init__(config={key: config[key] for key in config.keys() - {"class", "causal_data", "tag"}})

    def download(self, dataset_kwargs: dict[str, Any] | None = None, **kwargs: Any) -> None:
        """Build the data set from the CLadder-style stories that `__init__` loaded. Nothing is downloaded."""
        self.dataset = {"test": datasets.Dataset.from_list(self._docs)}

    def doc_at(self, index: int) -> Doc:
        return self._docs[index]

    def build_requests(self, selection: Selection, doc_ids: Sequence[int]) -> list[TaskRequest]:
        if self.config.num_fewshot:
            raise InputError(
                f"{self.config.task} takes no few-shot examples, since their answers would enter the states that the "
                "probe reads. Leave out --num_fewshot."
            )
        self._selection = selection
        docs = {doc_id: self._docs[selection.indices[doc_id]] for doc_id in doc_ids}
        return [TaskRequest.of(self, doc_id, doc, (doc["prompt"],)) for doc_id, doc in docs.items()]

    def prepare(self, lm: Any, requests: Sequence[TaskRequest]) -> Answering:
        flags = self._selection.flags
        system = flags.get("system_instruction")
        reader = Reader(lm.language_model, bool(flags.get("apply_chat_template")), system, lm.causal_cache)
        selected = len(self._selection.indices)
        description = RunDescription(
            kind="probe",
            task=self.config.task,
            signature=self.probe_settings.signature(self._study.label, self._study.fingerprint, system),
            model=reader.describe(),
            data=self._loaded.describe(limit=selected if selected < len(self._docs) else None),
        )
        self.store_description(description)
        self.announce(lm, description.signature)
        return partial(self._answer, reader, requests)

    def _answer(self, reader: Reader, requests: Sequence[TaskRequest]) -> list[str]:
        """Return the model's Yes or No to "A causes B" and "B causes A" for each request, read from its logits."""
        from lm_eval_causal.probe.cladder.examination import Examination  # which is slow to import

        for request in requests:
            request.arguments = (reader.frame(request.doc["prompt"]),)
        items_by_edge = {request.doc_id: self._items_by_edge[request.doc["id"]] for request in requests}
        with reader.backend.running():
            if self.predicts_only:
                prompts = reader.prompts([item for items in items_by_edge.values() for item in items[:2]])
                margins = reader.read(prompts, "Answers", keep_states=False).margin.reshape(-1, 2).tolist()
            else:  # each process fits the same probes for itself, and reads only its own held-out items
                wanted = {item.id for items in items_by_edge.values() for item in items}
                by_id = {
                    one.id: one
                    for one in Examination(
                        reader, self._study, self.probe_settings, wanted, self.task_name
                    ).predictions()
                }
                self.predictions = {edge: [by_id[item.id] for item in items] for edge, items in items_by_edge.items()}
                margins = [[one.output for one in predictions[:2]] for predictions in self.predictions.values()]
        return [", ".join("Yes" if margin > 0 else "No" for margin in pair) for pair in margins]

    def store_results(self, predictions: Sequence[AnyPrediction]) -> None:
        results = results_of(predictions, train_items=len(self._study.arm(TRAIN)))
        self.store_probe(Run.of_probe(self.description_of_run, results), [self.task_name])

    def table(self, documents: Sequence[Any], own_table: Mapping[str, Any], filter_name: str) -> dict[str, Any]:
        predictions = [one for own in documents for one in own]
        gap = estimate("gap", predictions)
        table = super().table(documents, own_table, filter_name) | {"gap_lo": gap.lo, "gap_hi": gap.hi}
        for key, arm in (("stories", TEST), ("nonsense_stories", NONSENSE)):
            table[key] = len({one.group for one in predictions if one.arm == arm})
        return table | {"nonsense_items": sum(one.arm == NONSENSE for one in predictions)}


def _items_by_edge(study: Study) -> dict[str, list[ProbeItem]]:
    """Group held-out probe items by cause-effect pair: both directions, single-link stories, and nonsense controls."""
    pairs: dict[str, list[ProbeItem]] = {}
    for item in study.items:
        if item.arm != TRAIN:
            pairs.setdefault(str(item.pair), []).append(item)
    names = sorted(pairs)  # a pair's name is a hash, so --limit takes a random sample
    edges = [name for name in names if pairs[name][0].arm == TEST]
    nonsense = [name for name in names if pairs[name][0].arm != TEST]
    for number, name in enumerate(nonsense):
        pairs[edges[number % len(edges)]] += pairs[name]
    return {edge: pairs[edge] for edge in edges}


def _as_doc(edge: str, item: ProbeItem) -> Doc:
    claim = item.claim
    assert claim
    about = {"story_id": item.group, "story": claim.story, "cause": claim.cause, "effect": claim.effect}
    return {"id": edge, **about, "prompt": item.text}
