"""Defines the hidden-state probe's results, and reads them from `lm-eval-causal probe` or harness output."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.keys import GAIN, Key, share_key
from lm_eval_causal.core.records import Record
from lm_eval_causal.stats.intervals import SampleMean
from lm_eval_causal.stats.means import Estimate
from lm_eval_causal.store import folders
from lm_eval_causal.store.files import require_writable
from lm_eval_causal.store.folders import ROW_FILES, SUMMARY_FILE
from lm_eval_causal.store.predictions import AnyPrediction, read_prediction
from lm_eval_causal.store.validation import require_type

DEFAULT_RANK = 8  # the number of hidden-state directions that a lesion (ablation) removes
_ARM_ACCURACIES = ("probe_acc", "stated_acc", "reversed_acc", "reworded_acc", "nonsense_acc")
_DIFFERENCES = ("gap", "probe_minus_text", "probe_minus_recalibrated", "probe_minus_blind", "probe_minus_combined")
_ALWAYS_DEFINED = ("probe_acc", "output_acc", "gap", "text_only_acc", "shuffled_acc", "shuffled_p")
_SUMMARY_PARTS = (
    *("groups", "estimates", "blind_groups", "blind_estimates"),
    *("layers", "lesion", "patching", "ladder", "surface_forms", "unfinished"),
)


PROBE_KEYS = {
    key.name: key
    for key in (
        share_key("output_acc", "Output", role="diagnostic", higher_is_better=True),
        share_key("probe_acc", "Probe", role="diagnostic", higher_is_better=True),
        share_key("probe_blind_acc", "Blind probe"),
        Key("gap", "Gap", bounds=GAIN),
    )
}


def probe_key(name: str) -> Key:
    """Return the definition of the probe metric `name`. Each is 0 or 1 per item, except gaps and `answer_mass`."""
    if name in _DIFFERENCES:
        return PROBE_KEYS.get(name, Key(name, bounds=GAIN))
    return PROBE_KEYS.get(name, share_key(name, is_outcome=name != "answer_mass"))


@dataclass(frozen=True, kw_only=True)
class ProbeResults:
    """One model's hidden-state probe results. Optional analyses, such as `layers` or `lesion`, are empty if not run.

    Attributes:
        train_items: The number of items that the probes were fitted on.
        groups: The number of stories or groups among the test items.
        estimates: Each metric of docs/probe.md, with its interval.
        blind_groups: The number of groups among the test items that have a blind prompt.
        blind_estimates: Where only some test items have a blind (question-less) prompt, each metric on those alone.
        predictions: One for each held-out item. None where the harness ran without --log_samples.
        layers: For each layer, the accuracy of its probe, and of the logit lens or the blind probe.
        lesion: The effect of removing a subspace from the last token's state.
        patching: The share of wrong answers that each patch corrects.
        ladder: The output's accuracy under other ways to ask.
        surface_forms: The output's accuracy under other wordings of the choice between two causal edges.
        unfinished: Whether the run stopped before its last analyses.
        weak_controls: Whether its folds could split near-duplicates, and its text-only control read only part of the
            prompt.
    """

    train_items: int
    groups: int
    estimates: Mapping[str, Estimate]
    blind_groups: int = 0
    blind_estimates: Mapping[str, Estimate] = field(default_factory=dict)
    predictions: Sequence[AnyPrediction] | None = None
    layers: Sequence[Mapping[str, Any]] = ()
    lesion: Mapping[str, Any] = field(default_factory=dict)
    patching: Mapping[str, Any] = field(default_factory=dict)
    ladder: Mapping[str, Any] = field(default_factory=dict)
    surface_forms: Mapping[str, Any] = field(default_factory=dict)
    unfinished: bool = False
    weak_controls: bool = False

    @property
    def has_options(self) -> bool:
        """Whether the probed items are multiple choice, rather than yes or no."""
        return "yes_rate" not in self.estimates

    def table(self) -> dict[str, float | None]:
        """Flatten the probe's estimates to a dict of values and standard errors. `documents` is the test item count."""
        table: dict[str, float | None] = {}
        for key, estimate in self.estimates.items():
            table |= {key: estimate.value, f"{key}_stderr": estimate.stderr}
        return table | {"documents": self.estimates["gap"].n}

    def as_records(self) -> list[Record]:
        """Convert the test items to `Record`s with 0/1 scores for the probe and the model, for paired tests of runs."""
        records = []
        for item in self.predictions or ():
            if item.arm == "test":
                probe, output = (float(item.is_right(who)) for who in ("probe", "output"))
                scores: dict[str, float | None] = {"probe_acc": probe, "output_acc": output, "gap": probe - output}
                records.append(Record(id=item.id, question=item.question, cluster=item.group, scores=scores))
        return records

    def summary(self) -> dict[str, Any]:
        """Return the probe's results, without per-item predictions, as plain JSON for `summary.json`."""
        parts = asdict(replace(self, predictions=None))
        return {name: parts[name] for name in ("train_items", *_SUMMARY_PARTS) if parts[name]}


def with_interval(estimate: Estimate, groups: int, name: str = "") -> Estimate:
    """Recompute a probe metric's confidence interval for `groups` clusters, keeping it in range and wider than 0.

    An accuracy gets Wilson's interval. A difference gets the t interval, unless it is the same in every group.
    """
    stderr = None if estimate.stderr is None else round(estimate.stderr, 12)  # the jackknife leaves rounding errors
    key = probe_key(name)
    found = SampleMean(estimate.value, stderr, estimate.n, groups, key.bounds, stderr == 0 or key.is_outcome).estimate()
    return replace(found, stderr=estimate.stderr)


def require_free(folder: Path, overwrite: bool) -> None:
    """Raise unless `folder` is writable and holds no results. `overwrite` allows replacing only a probe's results."""
    require_writable(folder)
    summary = folder / SUMMARY_FILE
    if not summary.exists():
        return
    if b'"kind": "probe"' not in summary.read_bytes()[:80] and not (folder / ROW_FILES["probe"]).exists():
        raise InputError(f"{folder} holds results of another kind. Give --output another folder.")
    if not overwrite:
        raise InputError(f"{folder} holds an audit already. Give --output another folder, or add --overwrite.")


def read_probe_results(stored: folders.Stored) -> ProbeResults:
    """Read the probe's results from a run's summary.json, or from a harness task's stored metadata."""
    results = _from_harness(stored) if stored.harness else _from_summary(stored)
    require_type([results.train_items, results.groups, results.blind_groups], list[int], "its counts")
    for name, estimate in (*results.estimates.items(), *results.blind_estimates.items()):
        if not isinstance(estimate, Estimate):
            raise ValueError(f"{name} is not an estimate")
    for name in _ALWAYS_DEFINED:
        if not isinstance(results.estimates[name].value, int | float):
            raise ValueError(f"{name} is not a number")
    return results


def _from_summary(stored: folders.Stored) -> ProbeResults:
    parts = {name: _from_json(stored.about[name]) for name in _SUMMARY_PARTS if name in stored.about}
    predictions = [read_prediction(row) for row in stored.read_rows()]
    estimates = parts["estimates"]  # every held-out item has a row, and counts in its test or control set's accuracy
    if stored.about["has_every_item"]:
        stored.require_rows(len(predictions), sum(estimates[name].n for name in _ARM_ACCURACIES if name in estimates))
    return ProbeResults(train_items=stored.about["train_items"], predictions=predictions, **parts)


def _from_harness(stored: folders.Stored) -> ProbeResults:
    """Read probe results that the harness saved: totals from a group's first task, and predictions from every task."""
    parts = {name: _from_json(part) for name, part in stored.about["results"].items()}
    by_task = [stored.of_task(task).samples() for task in sorted(stored.about["members"])]
    if None in by_task:
        return ProbeResults(**parts)
    rows = [item for samples in by_task for sample in samples or () for item in sample["items"]]
    return ProbeResults(predictions=[read_prediction(row) for row in rows], **parts)


def _from_json(value: Any) -> Any:
    if isinstance(value, list):
        return [_from_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "stderr" in value:
        require_type(value, Estimate, "an estimate")
        return Estimate(**value)
    return {key: _from_json(item) for key, item in value.items()}
