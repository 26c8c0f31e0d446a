"""Stored results of the probe, whether `lm-eval-causal probe` wrote them or the harness did, in one form."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lm_eval_causal.core.description import RunDescription
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.stats.means import Estimate
from lm_eval_causal.store import folders
from lm_eval_causal.store.files import require_writable
from lm_eval_causal.store.folders import ROW_FILES, SUMMARY_FILE

DEFAULT_RANK = 8  # of a lesion
_ARM_ACCURACIES = ("probe_acc", "stated_acc", "reversed_acc", "reworded_acc", "nonsense_acc")
_DIFFERENCES = ("gap", "probe_minus_text", "probe_minus_recalibrated")


@dataclass(frozen=True)
class Prediction:
    """One held-out item. `probe`, `output`, `recalibrated` and `text_only` are log-odds of Yes, in nats."""

    id: str
    arm: str
    group: str
    pair: str | None
    prompt: str
    label: bool
    layer: int
    probe: float
    output: float
    recalibrated: float
    text_only: float
    answer_mass: float
    shuffled: str  # for a test item, a 1 for each shuffle of the labels in which the probe got it right


@dataclass(frozen=True, kw_only=True)
class Audit(RunDescription):
    """One model on one set of items. The parts after `estimates` are empty where the run did not include them."""

    path: Path
    train_items: int
    groups: int  # among the test items
    estimates: Mapping[str, Estimate]
    layers: Sequence[Mapping[str, Any]] = ()
    lesion: Mapping[str, Any] = field(default_factory=dict)
    patching: Mapping[str, Any] = field(default_factory=dict)
    ladder: Mapping[str, Any] = field(default_factory=dict)
    surface_forms: Mapping[str, Any] = field(default_factory=dict)


def bounded(estimate: Estimate, name: str = "") -> Estimate:
    """With its interval cut to what an accuracy, or the difference of two, can be."""
    if estimate.lo is None or estimate.hi is None:
        return estimate
    return replace(estimate, lo=max(estimate.lo, -1.0 if name in _DIFFERENCES else 0.0), hi=min(estimate.hi, 1.0))


def require_free(folder: Path, overwrite: bool) -> None:
    """Before any work: an audit may replace another when asked to, but never results of another kind."""
    require_writable(folder)
    if (path := folder / SUMMARY_FILE).exists():
        if b'"kind": "probe"' not in path.read_bytes()[:80] and not (folder / ROW_FILES["probe"]).exists():
            raise InputError(f"{folder} holds results of another kind. Give --output another folder.")
        if not overwrite:
            raise InputError(f"{folder} holds an audit already. Give --output another folder, or add --overwrite.")


def load_audits(paths: folders.Paths) -> list[Audit]:
    """The probe's results at or under `paths`. Other results are passed over."""
    return folders.find(paths, {"probe": read_audit}).announced()


def read_audit(stored: folders.Stored) -> list[Audit]:
    if stored.harness is None:
        parts = ("groups", "estimates", "layers", "lesion", "patching", "ladder", "surface_forms")
        results = {name: _with_estimates(stored.about[name]) for name in parts if name in stored.about}
        # Every held-out item has a row, and counts towards the accuracy of its arm.
        arms = [name for name in _ARM_ACCURACIES if name in results["estimates"]]
        if stored.about["format_version"] > 1:
            stored.require_rows(len(list(stored.read_rows())), sum(results["estimates"][name].n for name in arms))
    elif "gap" in (table := {key: value for key, value in stored.table().items() if value is not None}):
        stored.samples()  # which checks them
        results = {"groups": int(table["stories"]), "estimates": dict(_harness_estimates(table))}
    else:  # --predict_only
        return []
    for name in ("probe_acc", "output_acc", "gap", "yes_rate", "text_only_acc", "shuffled_acc", "shuffled_p"):
        if not isinstance(results["estimates"][name].value, int | float):
            raise ValueError(f"{name} is not a number")
    return [Audit.from_dict(stored.about, path=stored.path, train_items=stored.about["train_items"], **results)]


def _with_estimates(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_estimates(item) for item in value]
    if not isinstance(value, dict):
        return value
    return Estimate(**value) if "stderr" in value else {key: _with_estimates(item) for key, item in value.items()}


def _harness_estimates(table: Mapping[str, float]) -> Iterator[tuple[str, Estimate]]:
    """The harness's table has room for standard errors only, and the intervals follow from them."""
    for name, value in table.items():
        if not name.endswith(("_stderr", "_lo", "_hi", "stories", "documents")):
            stderr, stories = table.get(f"{name}_stderr"), "nonsense_stories" if "nonsense" in name else "stories"
            yield name, bounded(Estimate.of(value, stderr, int(table[stories]) - 1, 2 * int(table["documents"])), name)
