"""The probe as a harness task. A document is one test edge; the probes are always fitted on every training item."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import datasets

from lm_eval_causal.core.description import RunDescription
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data import sources
from lm_eval_causal.harness.base_task import Answering, BaseTask, Selection
from lm_eval_causal.harness.config import PROBE_OPTIONS, pick_options
from lm_eval_causal.harness.requests import NumberedDoc, SampleResult, TaskRequest
from lm_eval_causal.items.fields import Doc
from lm_eval_causal.probe.estimates import estimate
from lm_eval_causal.probe.items import NONSENSE, TEST, TRAIN, ProbeItem, Study, directions
from lm_eval_causal.probe.reader import Reader
from lm_eval_causal.probe.settings import ProbeSettings
from lm_eval_causal.store.predictions import Prediction

_PER_DOCUMENT = ("probe_acc", "output_acc", "gap")
_KEYS = (
    *_PER_DOCUMENT,
    *("yes_rate", "answer_mass", "both_right", "tongue_tie", "parrot", "both_wrong"),
    *("shuffled_acc", "shuffled_p", "text_only_acc", "probe_minus_text", "recalibrated_acc"),
    *("probe_minus_recalibrated", "combined_acc", "probe_minus_combined"),
    *("stated_acc", "reversed_acc", "evidence_acc", "reworded_acc", "nonsense_acc"),
)


class TongueTieTask(BaseTask):
    """The class of `cladder_tongue_tie` and `tongue_tie_demo`. Its `causal_data` names the stories."""

    KIND = "probe"

    def __init__(self, config: Mapping[str, Any]) -> None:
        options = pick_options(config.get("metadata") or {}, PROBE_OPTIONS)
        for name in ("data_file", "encoding"):
            if not isinstance(options.get(name), str | None):
                raise InputError(f"{name} must be a string, not {options[name]!r}.")
        permutations = options.get("permutations", ProbeSettings.permutations)
        self._settings = ProbeSettings(options.get("probe_seed", 0), permutations)
        self._loaded = sources.load(config["causal_data"], options.get("data_file"), encoding=options.get("encoding"))
        self._study = directions(self._loaded.rows)
        self._items_by_edge = _items_by_edge(self._study)
        self._docs = [_as_doc(edge, items[0]) for edge, items in self._items_by_edge.items()]
        self._predictions: dict[str, list[Prediction]] = {}  # by edge
        super().__init__(config={key: config[key] for key in config.keys() - {"class", "causal_data", "tag"}})

    def download(self, dataset_kwargs: dict[str, Any] | None = None, **kwargs: Any) -> None:
        """The documents are made from the stories, which are loaded already."""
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
            task=self.config.task,
            signature=self._settings.signature(self._study.label, self._study.fingerprint, system),
            model=reader.describe(),
            data=self._loaded.describe(limit=selected if selected < len(self._docs) else None),
        )
        self.store_description(description, train_items=len(self._study.arm(TRAIN)))
        self.announce(lm, description.signature)
        return partial(self._answer, reader, requests)

    def _answer(self, reader: Reader, requests: Sequence[TaskRequest]) -> list[str]:
        """A response is the output's answers to the edge and to its reverse. Nothing is generated."""
        from lm_eval_causal.probe.examination import Examination  # which is slow to import

        for request in requests:
            request.arguments = (reader.frame(request.doc["prompt"]),)
        items_by_edge = {request.doc["id"]: self._items_by_edge[request.doc["id"]] for request in requests}
        with reader.backend.running():
            if self.predicts_only:
                prompts = reader.prompts([item for items in items_by_edge.values() for item in items[:2]])
                margins = reader.read(prompts, "Answers", keep_states=False).margin.reshape(-1, 2).tolist()
            else:  # each process fits the same probes for itself, and reads only its own held-out items
                wanted = {item.id for items in items_by_edge.values() for item in items}
                by_id = {
                    one.id: one
                    for one in Examination(reader, self._study, self._settings, wanted, self.task_name).predictions()
                }
                self._predictions = {edge: [by_id[item.id] for item in items] for edge, items in items_by_edge.items()}
                margins = [[one.output for one in predictions[:2]] for predictions in self._predictions.values()]
        return [", ".join("Yes" if margin > 0 else "No" for margin in pair) for pair in margins]

    def process_results(self, doc: NumberedDoc, responses: list[Any]) -> SampleResult:
        """One edge's sample, with the predictions for all its items."""
        if self.predicts_only:
            return SampleResult({"id": doc["id"], "bypass": None}, {"bypass": None}, None, [])
        predictions = self._predictions[doc["id"]]
        logged = {"id": doc["id"], **{name: estimate(name, predictions).value for name in _PER_DOCUMENT}}
        logged["items"] = [asdict(prediction) for prediction in predictions]
        logged["signature"] = self.stored_description["signature"]
        return SampleResult(logged, {}, predictions, list(_PER_DOCUMENT))

    def table(self, documents: Sequence[Any], own_table: Mapping[str, Any], filter_name: str) -> dict[str, Any]:
        # In one order, however the processes' documents were gathered.
        predictions = sorted((one for predictions in documents for one in predictions), key=lambda one: one.id)
        estimates = {name: estimate(name, predictions) for name in _KEYS}
        table: dict[str, Any] = {}
        for name, found in estimates.items():
            table |= {name: found.value, f"{name}_stderr": found.stderr}
        table |= {"gap_lo": estimates["gap"].lo, "gap_hi": estimates["gap"].hi}
        for key, arm in (("stories", TEST), ("nonsense_stories", NONSENSE)):
            table[key] = len({one.group for one in predictions if one.arm == arm})
        table["nonsense_items"] = estimates["nonsense_acc"].n
        return table

    def higher_is_better(self) -> dict[str, Any]:
        """The gap and the controls describe a model, so they have no arrow."""
        return {"probe_acc": True, "output_acc": True}


def _items_by_edge(study: Study) -> dict[str, list[ProbeItem]]:
    """Each test edge's two items, then its one-edge stories, then its share of the nonsense pairs."""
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
