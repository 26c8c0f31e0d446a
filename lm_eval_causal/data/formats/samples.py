"""Reads the harness's samples_*.jsonl, as one row per document."""

import glob
import json
import logging
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.formats.limits import check_text
from lm_eval_causal.data.rows import Logged
from lm_eval_causal.items.item import unpacked
from lm_eval_causal.store.logged_samples import requests_of

log = logging.getLogger(__name__)

_OUR_COLUMNS = ("id", "question", "context", "answer", "references")
_NOT_METRICS = ("doc_id", "target", "format_version")


def is_sample(item: Any) -> bool:
    """Whether a JSON value is one of the harness's logged samples."""
    return isinstance(item, dict) and item.keys() >= {"doc_id", "arguments", "resps"}


def sample_rows(path: Path, items: list[tuple[str, Any]]) -> tuple[list[tuple[str, dict[str, Any]]], list[Logged]]:
    """Merge the samples that the harness logs for each filter into one row per document. Metrics become columns."""
    documents: dict[str, tuple[str, dict[str, Any]]] = {}
    logged: dict[str, Logged] = {}
    times_logged: Counter[str] = Counter()
    for place, sample in items:
        where = f"{path.name}, {place}"
        if not is_sample(sample):
            raise InputError(f"{where}: this is not a harness sample, as the first line is. Remove the line.")
        row = _stock_row(sample, where)
        ours = "format_version" in sample
        logged.setdefault(str(sample["doc_id"]), Logged(row["question"], str(row["answer"]), stock=not ours))
        if ours:
            row = {name: sample.get(name) for name in _OUR_COLUMNS}
        first, kept = documents.setdefault(str(sample["doc_id"]), (place, row))
        if any(kept.get(name) != row[name] for name in ("question", "answer")):
            raise InputError(f"{where}: same doc_id as {first}, but other text. Give one run of one task at a time.")
        times_logged[str(sample["doc_id"])] += 1
        for name, value in _metric_columns(sample, times_logged[str(sample["doc_id"])]).items():
            kept.setdefault(name, value)
    _warn_if_incomplete(path, len(documents))
    return list(documents.values()), list(logged.values())


def _metric_columns(sample: dict[str, Any], occurrence: int) -> dict[str, float]:
    """Return a logged sample's numeric metrics by column name.
    A document is logged once per harness filter, and `occurrence` says which time this is, counting from 1.

    lm-eval 0.4.2 to 0.4.4 list neither the metrics nor the filter. There, every other number of a sample is a metric,
    and the filters after the first are numbered.
    """
    names = sample.get("metrics")
    if not isinstance(names, list):
        names = [name for name in sample if name not in _NOT_METRICS]
    filter_name = sample.get("filter", "none" if occurrence == 1 else f"filter {occurrence}")
    suffix = "" if filter_name == "none" else f",{filter_name}"
    numeric = [name for name in names if isinstance(name, str) and isinstance(sample.get(name), int | float)]
    return {name + suffix: sample[name] for name in numeric}


def _warn_if_incomplete(path: Path, documents: int) -> None:
    """Warn if the samples file has fewer or more documents than the results file beside it reports."""
    task, _, date = path.stem.removeprefix("samples_").rpartition("_")
    for results in path.parent.glob(f"*_{glob.escape(date)}.json"):
        with suppress(ValueError, LookupError, TypeError):
            if (expected := json.loads(results.read_bytes())["n-samples"][task]["effective"]) != documents:
                log.warning("%s is incomplete: it has %d of its run's %d documents.", path.name, documents, expected)


def _stock_row(sample: dict[str, Any], where: str) -> dict[str, Any]:
    try:
        prompt, *settings = requests_of(sample)[0]
        response = sample["resps"][0][0]  # before any filter, and the first of any repeats
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"{where}: the sample holds no prompt and response. Log it again with --log_samples."
        ) from None
    if not settings or not isinstance(settings[0], dict):
        raise InputError(
            f"{where}: this sample is from a loglikelihood or multiple-choice task, so it holds no written answer. "
            "Give the samples of a generate_until task."
        )
    if isinstance(prompt, list) and len(prompt) == 1 and not isinstance(prompt[0], dict):
        prompt = prompt[0]  # API models wrap a chat in a tuple
    if isinstance(prompt, list) and all(isinstance(message, dict) for message in prompt):
        prompt = json.dumps(prompt, ensure_ascii=False)
    if not isinstance(prompt, str) or (len(settings) > 1 and isinstance(settings[1], dict)):
        raise InputError(
            f"{where}: the logged prompt holds token ids, images or sound. Give the samples of a text task."
        )
    target = sample.get("target")
    check_text(target, where)
    targets = unpacked(target)  # several targets are logged as the repr of their list
    if isinstance(targets, list) and all(isinstance(one, str) for one in targets):
        target = targets
    return {"id": sample["doc_id"], "question": prompt, "answer": response, "reference": target}
