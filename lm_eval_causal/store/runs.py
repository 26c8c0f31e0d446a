"""Stored runs, whether the harness wrote them or `score` did, in one form."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lm_eval_causal.core.errors import CausalError, InputError
from lm_eval_causal.core.options import Signature
from lm_eval_causal.core.records import FORMAT_VERSION, Record
from lm_eval_causal.store.files import read_json, read_jsonl, require_known_format, write_json, write_jsonl

SUMMARY_FILE = "summary.json"
RECORDS_FILE = "records.jsonl"
HARNESS_KEY = "causal_run"  # where a task's metadata, in the harness's results file, describes the run


@dataclass(frozen=True)
class Run:
    """One model (or one system's answers) on one task under one signature."""

    path: Path
    task: str
    signature: Signature
    # name, revision, dtype, kind ("decoder-only" or "encoder-decoder"), parameters, tokenizer, vocab_size,
    # context_length, baseline_ids, prompt_variant, chat_template (a fingerprint, or None)
    model: Mapping[str, Any]
    data: Mapping[str, Any]  # source, rows, whole, num_docs, limit
    metrics: Mapping[str, float | None]  # the harness keys, their `_stderr`s, and `documents`
    records: Sequence[Record] | None  # None where the harness ran without --log_samples
    date: float  # seconds since the epoch
    system: str | None = None
    training: Mapping[str, Any] | None = None  # run (a name), step, and epoch where it is known


def save_run(folder: Path, summary: Mapping[str, Any], records: Sequence[Record]) -> None:
    """The summary marks a finished run, so it goes last, and an older one goes before its records are replaced."""
    (folder / SUMMARY_FILE).unlink(missing_ok=True)
    write_jsonl(folder / RECORDS_FILE, (record.to_dict() for record in records))
    write_json(folder / SUMMARY_FILE, {"format_version": FORMAT_VERSION, **summary})


def stored_files(paths: Iterable[str | Path]) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each JSON object at or under `paths` that may describe a run, once."""
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"{path} does not exist. Name the folder given to --output_path or --output.")
        if path.is_dir():
            files = sorted(_visible_files(path))
            # The harness ends the name of its results with the time, whatever --output_path makes it begin with.
            files = [file for file in files if file.name == SUMMARY_FILE or file.match("*_????-??-??T*.json")]
        else:
            files = [path.with_name(SUMMARY_FILE) if path.name == RECORDS_FILE else path]
        found.update({file.resolve(): file for file in files})
    for file in found.values():
        if isinstance(stored := read_json(file), dict):
            yield file, stored


def _visible_files(top: Path) -> Iterator[Path]:
    """A sweep writes a run into a hidden folder until it is whole."""
    for folder, below, names in os.walk(top, followlinks=True):
        below[:] = [name for name in below if not name.startswith(".")]
        yield from (Path(folder, name) for name in names)


def load_runs(paths: Iterable[str | Path]) -> list[Run]:
    """The CCI and QACI runs at or under `paths`. Results of other tasks are passed over."""
    runs: list[Run] = []
    for path, stored in stored_files(paths):
        try:
            if "configs" in stored:
                runs += _harness_runs(path, stored)
            elif "format_version" in stored and "signature" in stored and "metrics" in stored:
                runs += _score_runs(path, stored)
        except CausalError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"The run in {path} is damaged ({error!r}). Restore it, or repeat the run.") from error
    return runs


def _run(path: Path, about: Mapping[str, Any], metrics: Mapping[str, Any], records: list[Record] | None) -> Run:
    return Run(
        path=path,
        task=about["task"],
        signature=Signature.parse(about["signature"]),
        model=about["model"],
        data=about["data"],
        metrics=metrics,
        records=records,
        date=about["date"],
        training=about.get("training"),
    )


def _score_runs(path: Path, summary: Mapping[str, Any]) -> list[Run]:
    require_known_format(summary, path)
    records = [Record.from_dict(row) for row in read_jsonl(path.with_name(RECORDS_FILE))]
    run = _run(path, summary, summary["metrics"], records)
    by_system = [
        replace(run, system=name, metrics=metrics, records=[record for record in records if record.system == name])
        for name, metrics in summary["systems"].items()
    ]
    return by_system or [run]


def _harness_runs(path: Path, results: Mapping[str, Any]) -> Iterator[Run]:
    for task, config in results["configs"].items():
        about = (config.get("metadata") or {}).get(HARNESS_KEY)
        if about is None:
            continue
        require_known_format(about, path)
        suffix = f",{about['filter']}"  # a task with several filters is read under its first
        metrics = {
            key.removesuffix(suffix): value if isinstance(value, int | float) else None
            for key, value in results["results"][task].items()
            if key.endswith(suffix)
        }
        if "qaci" not in metrics:  # --predict_only
            continue
        metrics["documents"] = results["n-samples"][task]["effective"]
        samples = path.with_name(f"samples_{task}_{path.stem.rpartition('_')[2]}.jsonl")
        yield _run(path, about, metrics, _logged_records(samples, about["filter"]) if samples.exists() else None)


def _logged_records(path: Path, filter_name: str) -> list[Record]:
    samples = sorted((row for row in read_jsonl(path) if row["filter"] == filter_name), key=lambda row: row["doc_id"])
    return [Record.from_dict(row) for sample in samples for row in sample.get("repeats", [sample])]
