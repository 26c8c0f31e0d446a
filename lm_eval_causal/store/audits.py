"""Stored results of the probe, whether `lm-eval-causal probe` wrote them or the harness did, in one form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from lm_eval_causal.core.errors import CausalError, InputError
from lm_eval_causal.core.records import FORMAT_VERSION
from lm_eval_causal.stats.means import Estimate
from lm_eval_causal.stats.student import t_interval
from lm_eval_causal.store.files import read_json, require_known_format, write_json, write_jsonl
from lm_eval_causal.store.runs import SUMMARY_FILE, stored_files

KIND = "probe"
ITEMS_FILE = "items.jsonl"
HARNESS_KEY = "probe_run"  # where a task's metadata, in the harness's results file, describes the run
DEFAULT_RANK = 8  # of a lesion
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


@dataclass(frozen=True)
class Audit:
    """One model on one set of items. The parts after `estimates` are empty where the run did not include them."""

    path: Path
    task: str
    signature: str
    model: Mapping[str, Any]  # as for a CCI and QACI run
    data: Mapping[str, Any]  # source, rows, whole, limit
    date: float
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
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --output a folder.")
    if (path := folder / SUMMARY_FILE).exists():
        stored = read_json(path)
        if not isinstance(stored, dict) or stored.get("kind") != KIND:
            raise InputError(f"{folder} holds results of another kind. Give --output another folder.")
        if not overwrite:
            raise InputError(f"{folder} holds an audit already. Give --output another folder, or add --overwrite.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create {folder}: {error.strerror}. Give --output another folder.") from error


def save_predictions(folder: Path, predictions: Iterable[Prediction]) -> None:
    """An older summary goes first, so that it never stands beside another run's items."""
    (folder / SUMMARY_FILE).unlink(missing_ok=True)
    write_jsonl(folder / ITEMS_FILE, map(asdict, predictions))


def save_summary(folder: Path, summary: Mapping[str, Any]) -> Path:
    write_json(folder / SUMMARY_FILE, {"format_version": FORMAT_VERSION, "kind": KIND, **summary})
    return folder / SUMMARY_FILE


def load_audits(paths: Iterable[str | Path]) -> list[Audit]:
    """The probe's results at or under `paths`. Other results are passed over."""
    audits: list[Audit] = []
    for path, stored in stored_files(paths):
        try:
            if "configs" in stored:
                audits += _harness_audits(path, stored)
            elif stored.get("kind") == KIND:
                parts = ("estimates", "layers", "lesion", "patching", "ladder", "surface_forms")
                found = {name: _with_estimates(stored[name]) for name in parts if name in stored}
                audits.append(_audit(path, stored, groups=stored.get("groups"), **found))
        except CausalError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"The run in {path} is damaged ({error!r}). Restore it, or repeat the run.") from error
    return audits


def _audit(path: Path, about: Mapping[str, Any], **results: Any) -> Audit:
    require_known_format(about, path)
    names = ("task", "signature", "model", "data", "date", "train_items")
    audit = Audit(path, **{name: about[name] for name in names}, **results)
    for name in ("probe_acc", "output_acc", "gap", "yes_rate", "text_only_acc", "shuffled_acc", "shuffled_p"):
        if not isinstance(audit.estimates[name].value, int | float):
            raise ValueError(f"{name} is not a number")
    return audit


def _with_estimates(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_estimates(item) for item in value]
    if not isinstance(value, dict):
        return value
    return Estimate(**value) if "stderr" in value else {key: _with_estimates(item) for key, item in value.items()}


def _harness_audits(path: Path, results: Mapping[str, Any]) -> Iterator[Audit]:
    for task, config in results["configs"].items():
        if (about := (config.get("metadata") or {}).get(HARNESS_KEY)) is None:
            continue
        require_known_format(about, path)
        table = {
            key.partition(",")[0]: value
            for key, value in results["results"][task].items()
            if isinstance(value, int | float) and "," in key
        }
        if "gap" not in table:  # --predict_only
            continue
        estimates = {}
        for name, value in table.items():
            if name.endswith(("_stderr", "_lo", "_hi", "stories")):
                continue
            # The table has room for standard errors only, and the intervals follow from them.
            stderr, stories = table.get(f"{name}_stderr"), "nonsense_stories" if "nonsense" in name else "stories"
            lo, hi = (None, None) if stderr is None else t_interval(value, stderr, int(table[stories]) - 1)
            items = 2 * results["n-samples"][task]["effective"]
            estimates[name] = bounded(Estimate(value, stderr, lo, hi, items), name)
        yield _audit(path, about, groups=int(table["stories"]), estimates=estimates)
