"""The probe as a harness task. A document is one test edge; the probes are always fitted on every training item."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import datasets
import numpy as np

from lm_eval_causal.core.description import RunDescription
from lm_eval_causal.core.errors import NEEDS_STATES, InputError
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.options import pick_options
from lm_eval_causal.data import sources
from lm_eval_causal.harness.base_task import BaseTask
from lm_eval_causal.harness.fields import Doc
from lm_eval_causal.harness.requests import SampleResult, TaskRequest
from lm_eval_causal.probe.estimates import estimate
from lm_eval_causal.probe.items import NONSENSE, TEST, TRAIN, ProbeItem, directions
from lm_eval_causal.probe.reader import Reader
from lm_eval_causal.probe.settings import Settings
from lm_eval_causal.stats.aggregators import UNKNOWN
from lm_eval_causal.store.audits import Prediction

Parts = Sequence[tuple[Prediction, ...]]

_OPTIONS = ("data_file", "encoding", "probe_seed", "permutations")
_PER_DOCUMENT = ("probe_acc", "output_acc", "gap")
_KEYS = (
    *_PER_DOCUMENT,
    *("yes_rate", "answer_mass", "both_right", "tongue_tie", "parrot", "both_wrong"),
    *("shuffled_acc", "shuffled_p", "text_only_acc", "probe_minus_text", "recalibrated_acc"),
    *("probe_minus_recalibrated", "stated_acc", "reversed_acc", "evidence_acc", "reworded_acc", "nonsense_acc"),
)


def _aggregate(name: str, end: str, parts: Parts) -> float | str | None:
    # In one order, however the processes' documents were gathered.
    found = getattr(estimate(name, sorted((item for part in parts for item in part), key=lambda item: item.id)), end)
    return UNKNOWN if found is None and end == "stderr" else found


def _count_stories(arm: str, parts: Parts) -> int:
    return len({item.group for part in parts for item in part if item.arm == arm})


_AGGREGATORS: dict[str, Any] = {
    **{name: partial(_aggregate, name, "value") for name in _KEYS},
    **{f"{name}_stderr": partial(_aggregate, name, "stderr") for name in _KEYS},
    "gap_lo": partial(_aggregate, "gap", "lo"),
    "gap_hi": partial(_aggregate, "gap", "hi"),
    "stories": partial(_count_stories, TEST),
    "nonsense_stories": partial(_count_stories, NONSENSE),
}


def _options(metadata: Mapping[str, Any]) -> dict[str, Any]:
    for key in ("data_file", "encoding"):
        if not isinstance(metadata.get(key), str | None):
            raise InputError(f"{key} must be a string, not {metadata[key]!r}.")
    return pick_options(metadata, _OPTIONS)


class TongueTieTask(BaseTask):
    def __init__(self, config: Mapping[str, Any]) -> None:
        options = _options(config.get("metadata") or {})
        self._settings = Settings(options.get("probe_seed", 0), options.get("permutations", Settings.permutations))
        self._loaded = sources.load(config["causal_data"], options.get("data_file"), encoding=options.get("encoding"))
        self._study = directions(self._loaded.rows)
        self._members = self._assign_items()
        self._predictions: dict[str, tuple[Prediction, ...]] = {}
        super().__init__(config={key: config[key] for key in config.keys() - {"class", "causal_data", "tag"}})

    def _assign_items(self) -> dict[str, list[ProbeItem]]:
        """Each test edge's two items, then its one-edge stories, then its share of the nonsense pairs."""
        pairs: dict[str, list[ProbeItem]] = {}
        for item in self._study.items:
            if item.arm != TRAIN:
                pairs.setdefault(str(item.pair), []).append(item)
        hashed = sorted(pairs)  # a pair's name is a hash, so --limit takes a random sample
        members = {pair: pairs[pair] for pair in hashed if pairs[pair][0].arm == TEST}
        edges = list(members)
        for place, pair in enumerate(pair for pair in hashed if pair not in members):
            members[edges[place % len(edges)]] += pairs[pair]
        return members

    def download(self, dataset_kwargs: dict[str, Any] | None = None, **kwargs: Any) -> None:
        self.docs = [
            {"id": pair, "story_id": first.group, "story": claim.story, "cause": claim.cause, "effect": claim.effect}
            | {"prompt": first.text}
            for pair, (first, *_) in self._members.items()
            if (claim := first.claim)
        ]
        self.dataset = {"test": datasets.Dataset.from_list(self.docs)}

    def build_requests(self, docs: Sequence[tuple[int, Doc]]) -> list[TaskRequest]:
        if self.config.num_fewshot:
            raise InputError(
                f"{self.config.task} takes no few-shot examples, since their answers would enter the states that the "
                "probe reads. Leave out --num_fewshot."
            )
        return [TaskRequest.of(self, place, doc, (doc["prompt"],)) for place, doc in docs]

    def prepare(self, lm: Any, requests: Sequence[TaskRequest]) -> Callable[[], list[str]]:
        if lm.causal_backend.info.description.engine:
            raise InputError(f"{self.config.task} {NEEDS_STATES} Use --model hf-causal.")
        return partial(self._respond, lm, requests)

    def _respond(self, lm: Any, requests: Sequence[TaskRequest]) -> list[str]:
        """A response is the output's answers to the edge and to its reverse. Nothing is generated."""
        system = self.flags.get("system_instruction")
        reader = Reader(lm.model, lm.codec(), bool(self.flags.get("apply_chat_template")), system)
        data = self._loaded.describe(limit=len(self.indices) if len(self.indices) < len(self.docs) else None)
        signature = self._settings.signature(self._study, system)
        about = RunDescription(task=self.config.task, signature=signature, model=reader.describe(), data=data)
        self.record_run(lm, "probe", about, train_items=len(self._study.arm(TRAIN)))
        for request in requests:
            request.arguments = (reader.frame(request.doc["prompt"]),)
        pairs = [request.doc["id"] for request in requests]
        with reader.running():
            if self.predicts_only:
                items = [item for pair in pairs for item in self._members[pair][:2]]
                margins = reader.read(reader.prompts(items), "Answers", keep_states=False).margin.reshape(-1, 2)
            else:
                self._predictions = self._examine(reader, pairs, lm.causal_cache)
                margins = np.array([[item.output for item in self._predictions[pair][:2]] for pair in pairs])
        return [", ".join("Yes" if margin > 0 else "No" for margin in both) for both in margins]

    def _examine(self, reader: Reader, pairs: list[str], cache: Any) -> dict[str, tuple[Prediction, ...]]:
        """Each process fits the same probes for itself, and reads only its own documents."""
        from lm_eval_causal.probe.examination import Examination

        found, keys = {}, {}
        if cache is not None:  # the table is the weights' own; the tokens cover the tokenizer and the template
            run = fingerprint(self.signature, [(one.ids, one.answers) for one in reader.prompts(self._study.items)])
            keys = {pair: f"probe:{run}:{pair}" for pair in pairs}
            found = {pair: tuple(Prediction(**row) for row in rows) for pair in keys if (rows := cache.get(keys[pair]))}
        if missing := [pair for pair in pairs if pair not in found]:
            wanted = {item.id for pair in missing for item in self._members[pair]}
            exam = Examination(reader, self._study, self._settings, wanted)
            predictions = {item.id: item for item in exam.predictions()}
            found |= {pair: tuple(predictions[item.id] for item in self._members[pair]) for pair in missing}
            if cache is not None:
                cache.update({keys[pair]: list(map(asdict, found[pair])) for pair in missing})
        return found

    def process_results(self, doc: Doc, results: list[Any]) -> dict[str, Any]:
        if self.predicts_only:
            return SampleResult({"id": doc["id"], "bypass": None}, {"bypass": None})
        predictions = self._predictions[doc["id"]]
        logged = {"id": doc["id"], **{name: estimate(name, predictions).value for name in _PER_DOCUMENT}}
        logged |= {"items": list(map(asdict, predictions)), "signature": self.signature}
        return SampleResult(logged, dict.fromkeys(_AGGREGATORS, predictions))

    def aggregation(self) -> dict[str, Any]:
        return _AGGREGATORS | self.own_aggregators

    def higher_is_better(self) -> dict[str, Any]:
        """The gap and the controls describe a model, so they have no arrow."""
        return {"probe_acc": True, "output_acc": True}
