"""Where a task's documents come from: `data_file`, else the folder in LM_EVAL_CAUSAL_DATA, else the network."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lm_eval_causal.core.description import DataDescription
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.hashing import numbered
from lm_eval_causal.data import remote
from lm_eval_causal.data.columns import USUAL_NAMES, matching, text, texts, warn_of_printed_lists
from lm_eval_causal.data.formats import DataFile, read_file
from lm_eval_causal.data.formats.data_file import listed

log = logging.getLogger(__name__)

DATA_VARIABLE = "LM_EVAL_CAUSAL_DATA"
PAPER_URL = "https://raw.githubusercontent.com/WinnieShaw/Causal-Dynamic/2d1110b546614a9940bb44f72c5044590f467eb1"
_PAPER_SHA256 = {
    "difficulty_levels": (
        "7ea95b07681ee786192d6e88604250cab11648a6e0f3f82425a3f4c18dbd4e11",
        "b62e59e157e2ab26d840761574efefa4058e0666b57c21daed4573cc34583050",
        "44a04e7332a93f5cb813e7a0fc627369f4df8bac71dafdf4c924c6fd2677058a",
        "38fa615701928d516d608d4c7ab5056ee4497480c8f1d4a9bc41b5db534454f5",
        "9a875ee8408babd3b8e63e138c657af0b9b0383cddec2ba4a9d4d62f13358980",
    ),
    "length_levels": (
        "4f19c562d1bbca301992cd8bdc5ba575352ef5a6f1c26735f1d135ee361112c3",
        "e378b837401f52d2db13936f0abfee4d78b152004c279739de03e5c0e8f9c11a",
        "25c05fff3197ff60c4f4ea30c7a47b6671887a0622c54e2212a3e26d9ea92fb0",
        "15e4de3be6d1246ad037527cb0794fce801f7b44e55773200732e02506ebb290",
        "7743801a84a3537195a6b2a46beff9e0ed0128d11eb2fe8c63a0a002ca3c2bdf",
    ),
}
_OTHER_NAMES = {
    "article": USUAL_NAMES["question"],
    "question": USUAL_NAMES["question"],
    "prompt": USUAL_NAMES["question"],
    "context": USUAL_NAMES["context"],
    "highlights": (*USUAL_NAMES["reference"], "summary"),
    "answers": (*USUAL_NAMES["reference"], "answer"),
    "label": ("answer", "target"),
}
_NOT_FINGERPRINTED = frozenset({"id", "rung", "query_type", "graph_id"})  # they change no score


@dataclass(frozen=True)
class Dataset:
    """A data set's columns and homes. One with no `local` path is bundled, as tasks/data/NAME.jsonl."""

    name: str
    columns: tuple[str, ...]
    optional: tuple[str, ...] = ()
    local: str | None = None  # under LM_EVAL_CAUSAL_DATA
    hub: remote.HubSplit | None = None
    size: int | None = None  # rows in the whole split
    sha256: tuple[str, ...] = ()  # of the paper's files, by level
    instead: str = "the task news_demo_causal"  # what runs with no download


@dataclass(frozen=True)
class Loaded:
    """Each row holds all of its data set's columns, with None for an optional one that is absent or empty.

    `whole` says that the rows are the data set's whole split, which is never claimed of a `data_file`.
    """

    rows: list[dict[str, Any]]
    source: str
    whole: bool
    fingerprint: str

    def describe(self, **selection: Any) -> DataDescription:
        return DataDescription(self.source, len(self.rows), self.whole, **selection)


def _cnn_dailymail(name: str, split: str, size: int) -> Dataset:
    hub = remote.HubSplit("abisee/cnn_dailymail", "3.0.0", split)
    return Dataset(name, *_NEWS, local=f"cnn_dailymail/{split}.jsonl", hub=hub, size=size)


def _paper(kind: str, size: int) -> Dataset:
    folder = f"{kind}_levels"
    return Dataset(
        f"{kind}_zh",
        *_LEVELS,
        local=f"causal_dynamic/{folder}",
        size=size,
        sha256=_PAPER_SHA256[folder],
        instead=f"the task openended_{kind}",
    )


_NEWS = ("article",), ("id", "highlights")
_LEVELS = ("question", "level"), ("id", "topic")
_CLADDER = ("prompt", "label"), ("id", "story_id", "question_property", "rung", "query_type", "graph_id")
DATASETS = {
    dataset.name: dataset
    for dataset in (
        _cnn_dailymail("cnn_dailymail", "test", 11_490),
        _cnn_dailymail("cnn_dailymail_validation", "validation", 13_368),
        Dataset(
            "cmrc2018",
            ("context", "question"),
            ("id", "answers"),
            local="cmrc2018/validation.jsonl",
            hub=remote.HubSplit("hfl/cmrc2018", None, "validation"),
            size=3_219,
        ),
        Dataset(
            "cladder",
            *_CLADDER,
            local="cladder/full_v1.5_default.jsonl",
            hub=remote.HubSplit("causal-nlp/CLadder", None, "full_v1.5_default"),
            size=10_112,
            instead="tongue_tie_demo",
        ),
        _paper("difficulty", 1_000),
        _paper("length", 500),
        Dataset("news_demo", *_NEWS),
        Dataset("openended_difficulty", *_LEVELS),
        Dataset("openended_length", *_LEVELS),
        Dataset("tongue_tie_demo", *_CLADDER),
    )
}


def tasks_folder() -> Path:
    """Inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "tasks" if (package / "tasks" / "data").is_dir() else package.parent / "tasks"


def load(name: str, data_file: str | Path | None = None, *, encoding: str | None = None) -> Loaded:
    """A data set's rows under its own column names. Prints their source and number to stderr."""
    if name not in DATASETS:
        raise InputError(f"There is no data set {name!r}. Choose from {listed(DATASETS)}.")
    dataset = DATASETS[name]
    if data_file is not None:
        table, source = _read(dataset, Path(data_file), encoding), f"data_file {data_file}"
        whole, flag = False, f" (in place of {name})"
    else:
        table, source = _find(dataset)
        whole = dataset.size in (None, len(table.rows))
        flag = "" if whole else f" (NOT the whole split of {dataset.size:,})"
    rows = _rows(dataset, table)
    digests = [_digest({key: row[key] for key in row.keys() - _NOT_FINGERPRINTED}) for row in rows]
    _give_ids(table, rows, digests)
    print(f"{name}: {len(rows):,} rows from {source}{flag}", file=sys.stderr)
    return Loaded(rows, source, whole, _digest(sorted(digests)))


def _read(dataset: Dataset, path: Path, encoding: str | None = None) -> DataFile:
    names = [name for own in dataset.columns + dataset.optional for name in (own, *_OTHER_NAMES.get(own, ()))]
    return read_file(path, encoding=encoding, expected=names)


def _find(dataset: Dataset) -> tuple[DataFile, str]:
    if dataset.local is None:
        return _read(dataset, tasks_folder() / "data" / f"{dataset.name}.jsonl"), "the bundled data"
    if folder := os.environ.get(DATA_VARIABLE):
        path = Path(folder).expanduser() / dataset.local
        if path.exists():
            return _levels(dataset, path) if dataset.sha256 else _read(dataset, path), str(path)
        log.warning("%s is set, but %s does not exist. Trying the network instead.", DATA_VARIABLE, path)
    try:
        if dataset.hub is None:
            return _levels(dataset, _download_levels(dataset, Path(dataset.local).name)), PAPER_URL
        rows = remote.hub_rows(dataset.hub)
        return DataFile(Path(dataset.hub.repository), list(rows[0]), rows), f"the Hugging Face hub, {dataset.hub}"
    except Exception as error:  # the libraries pass on the errors of several others
        reason = str(error).strip().partition("\n")[0][:200]
        network = f"the Hugging Face hub ({dataset.hub})" if dataset.hub else PAPER_URL
        raise InputError(
            f"No source has {dataset.name}. There are three ways to get it:\n"
            f"  1. name a file with the option data_file (columns: {', '.join(dataset.columns)});\n"
            f"  2. set {DATA_VARIABLE} to a folder that holds {dataset.local};\n"
            f"  3. download it from {network}, which failed: {type(error).__name__}: {reason}\n"
            f"To try something now, run {dataset.instead}, whose data is bundled."
        ) from error


def _download_levels(dataset: Dataset, folder: str) -> Path:
    for level, sha256 in enumerate(dataset.sha256, 1):
        name = f"{folder}/level{level}.json"
        published = name.replace("difficulty_levels/level1.json", "difficulty_levels/level1")  # it has no suffix there
        path = remote.download(f"{PAPER_URL}/{published}", sha256, f"causal_dynamic/{name}")
    return path.parent


def _levels(dataset: Dataset, folder: Path) -> DataFile:
    """The level comes from the file's name, because one file's key names the wrong one."""
    rows = []
    for level, sha256 in enumerate(dataset.sha256, 1):
        path = folder / f"level{level}.json"
        if not path.is_file() or hashlib.sha256(path.read_bytes()).hexdigest() != sha256:
            raise InputError(
                f"{path} is missing or is not the paper's file (SHA-256 {sha256}). Restore it, unset "
                f"{DATA_VARIABLE} to download it, or give your own questions with the option data_file."
            )
        for position, row in enumerate(read_file(path).rows, 1):
            topic = position if dataset.name == "length_zh" else None
            rows.append({**row, "id": f"level{level}-{position:03d}", "level": level, "topic": topic})
    return DataFile(folder, ["id", "question", "level", "topic"], rows)


def _rows(dataset: Dataset, table: DataFile) -> list[dict[str, Any]]:
    columns = {own: _column(dataset, table, own) for own in dataset.columns + dataset.optional}
    if references := columns.get("answers") or columns.get("highlights"):
        warn_of_printed_lists(table, references)
    rows = []
    for index, cells in enumerate(table.rows):
        row = {}
        for own, column in columns.items():
            where = f"{table.where(index)}, column {column!r}"
            row[own] = None if column is None else _value(own, cells[column], where)
            if row[own] is None and own in dataset.columns:
                raise InputError(f"{where}: the {own} is empty. Fill it in, or remove the row.")
        rows.append(row)
    return rows


def _column(dataset: Dataset, table: DataFile, own: str) -> str | None:
    others = _OTHER_NAMES.get(own, ())
    found = matching(table.columns, [own]) or matching(table.columns, others)
    if len(found) > 1:
        raise InputError(f"{table.path.name}: {listed(found)} could each be the {own}. Name only one of them {own!r}.")
    if not found and own in dataset.columns:
        raise InputError(
            f"{table.path.name} has no column {own!r}, only {listed(table.columns)}. "
            f"A file for {dataset.name} needs {listed(dataset.columns)}, and may have {listed(dataset.optional)}."
        )
    if found and found[0] != own:
        log.info("%s: %s from the column %r.", table.path.name, own, found[0])
    return found[0] if found else None


def _value(own: str, cell: Any, where: str) -> Any:
    if own == "answers":
        answers = texts(cell, where)
        return {"text": list(answers)} if answers else None
    value = text(cell, where)
    if not value.strip():
        return None
    if own == "level":
        if not (whole := re.fullmatch(r"(-?\d{1,9})([.,]0+)?", value.strip())):
            raise InputError(f"{where}: {listed([value])} is no level. Write a whole number, such as 3.")
        return int(whole[1])
    return value if own in _OTHER_NAMES and own != "label" else value.strip()  # labels and ids are compared


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]


def _give_ids(table: DataFile, rows: list[dict[str, Any]], digests: list[str]) -> None:
    """An absent id comes from the row's content, so that it survives a change in the file's order."""
    derived = numbered(digest for row, digest in zip(rows, digests, strict=True) if row["id"] is None)
    seen: dict[str, int] = {}
    for index, row in enumerate(rows):
        row["id"] = row["id"] or next(derived)
        if (first := seen.setdefault(row["id"], index)) != index:
            raise InputError(
                f"{table.where(index)}: the id {listed([row['id']])} is also at {table.where(first)}. "
                "Make the ids unique, or remove their column."
            )
