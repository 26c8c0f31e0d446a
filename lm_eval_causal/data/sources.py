"""Loads a task's data from its `data_file` option, else from the folder $LM_EVAL_CAUSAL_DATA, else by download."""

import hashlib
import json
import logging
import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lm_eval_causal.core.description import DataDescription
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.hashing import numbered
from lm_eval_causal.data import paper
from lm_eval_causal.data.cells import text
from lm_eval_causal.data.formats import DataFile, read_file
from lm_eval_causal.data.formats.data_file import quoted
from lm_eval_causal.data.layouts import USUAL_NAMES
from lm_eval_causal.data.logs import read_contexts, read_references
from lm_eval_causal.data.roles import read_log, tool_columns

log = logging.getLogger(__name__)

DATA_VARIABLE = "LM_EVAL_CAUSAL_DATA"
_OTHER_NAMES = {
    "article": USUAL_NAMES["question"],
    "question": USUAL_NAMES["question"],
    "prompt": USUAL_NAMES["question"],
    "context": USUAL_NAMES["context"],
    "highlights": (*USUAL_NAMES["reference"], "summary"),
    "answers": (*USUAL_NAMES["reference"], "answer"),
    "user_input": USUAL_NAMES["question"],
    "retrieved_contexts": USUAL_NAMES["context"],
    "reference": USUAL_NAMES["reference"],
    "label": ("answer", "target"),
}
_LOG_ROLES = {"user_input": "question", "retrieved_contexts": "context", "reference": "reference"}
_NOT_FINGERPRINTED = frozenset({"id", "rung", "query_type", "graph_id"})  # these columns change no score


@dataclass(frozen=True)
class Dataset:
    """A data set's columns and sources. One with no `local` path ships with this package, as tasks/data/NAME.jsonl."""

    columns: tuple[str, ...]
    optional: tuple[str, ...]
    local: str | None = None  # its path within the folder LM_EVAL_CAUSAL_DATA
    size: int | None = None  # rows in the whole split
    hub: tuple[str, str | None, str] | None = None  # repository, configuration and split; None for the paper's data


@dataclass(frozen=True)
class Loaded:
    """A loaded data set. Every row has every column, with None where an optional column is absent or empty.

    `whole` says that the rows are the data set's whole split, which is never claimed of a `data_file`.
    """

    rows: list[dict[str, Any]]
    source: str
    whole: bool
    fingerprint: str

    def describe(self, **selection: Any) -> DataDescription:
        return DataDescription(self.source, len(self.rows), self.whole, **selection)


_NEWS = ("article",), ("id", "highlights")
_CMRC = ("context", "question"), ("id", "answers")
_LEVELS = ("question", "level"), ("id", "topic")
_CLADDER = ("prompt", "label"), ("id", "story_id", "question_property", "rung", "query_type", "graph_id")
_CNN = "abisee/cnn_dailymail", "3.0.0"
DATASETS = {
    "cnn_dailymail": Dataset(*_NEWS, "cnn_dailymail/test.jsonl", 11_490, (*_CNN, "test")),
    "cnn_dailymail_validation": Dataset(*_NEWS, "cnn_dailymail/validation.jsonl", 13_368, (*_CNN, "validation")),
    "cmrc2018": Dataset(*_CMRC, "cmrc2018/validation.jsonl", 3_219, ("hfl/cmrc2018", None, "validation")),
    "cladder": Dataset(
        *_CLADDER, "cladder/full_v1.5_default.jsonl", 10_112, ("causal-nlp/CLadder", None, "full_v1.5_default")
    ),
    "difficulty_zh": Dataset(*_LEVELS, "causal_dynamic/difficulty_levels", 1_000),
    "length_zh": Dataset(*_LEVELS, "causal_dynamic/length_levels", 500),
    "news_demo": Dataset(*_NEWS),
    "retrieval_demo": Dataset(("user_input", "retrieved_contexts"), ("id", "reference")),
    "openended_difficulty": Dataset(*_LEVELS),
    "openended_length": Dataset(*_LEVELS),
    "tongue_tie_demo": Dataset(*_CLADDER),
}
# For each data set that needs a download, a task with bundled data to suggest if the download fails.
_BUNDLED = {"cladder": "tongue_tie_demo", "difficulty_zh": "openended_difficulty", "length_zh": "openended_length"}


def tasks_folder() -> Path:
    """Find the `tasks` folder: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "tasks" if (package / "tasks" / "data").is_dir() else package.parent / "tasks"


def load(name: str, data_file: str | Path | None = None, *, encoding: str | None = None) -> Loaded:
    """Load the data set `name` with its standard column names, and print its source and row count to stderr."""
    if name not in DATASETS:
        raise InputError(f"There is no data set {name!r}. Choose from {quoted(DATASETS)}.")
    dataset = DATASETS[name]
    if data_file is not None:
        table = _read(dataset, Path(data_file), encoding)
        source = f"data_file {data_file}"
        whole = False
        flag = f" (in place of {name})"
    else:
        table, source = _find(name, dataset)
        whole = dataset.size in (None, len(table.rows))
        flag = "" if whole else f" (NOT the whole split of {dataset.size:,})"
    rows = _rows(name, dataset, table)
    digests = [_digest({key: row[key] for key in row.keys() - _NOT_FINGERPRINTED}) for row in rows]
    # Give a row that has no id a hash of its content as one, so that reordering the file changes no ids.
    derived = numbered(digest for row, digest in zip(rows, digests, strict=True) if row["id"] is None)
    rows = [row | {"id": row["id"] or next(derived)} for row in rows]
    table.require_unique(((row["id"], None) for row in rows), "Make the ids unique, or remove their column.")
    print(f"{name}: {len(rows):,} rows from {source}{flag}", file=sys.stderr)
    return Loaded(rows, source, whole, _digest(sorted(digests)))


def _read(dataset: Dataset, path: Path, encoding: str | None = None) -> DataFile:
    names = [name for own in dataset.columns + dataset.optional for name in (own, *_OTHER_NAMES.get(own, ()))]
    if "user_input" not in dataset.columns:
        return read_file(path, encoding=encoding, expected=names)
    return read_log(path, names, encoding)[1]


def _find(name: str, dataset: Dataset) -> tuple[DataFile, str]:
    if dataset.local is None:
        return _read(dataset, tasks_folder() / "data" / f"{name}.jsonl"), "the bundled data"
    if folder := os.environ.get(DATA_VARIABLE):
        path = Path(folder).expanduser() / dataset.local
        if path.exists():
            return _read(dataset, path) if dataset.hub else paper.read_levels(path), str(path)
        log.warning("%s is set, but %s does not exist. Trying the network instead.", DATA_VARIABLE, path)
    network = f"the Hugging Face hub, {', '.join(filter(None, dataset.hub))}" if dataset.hub else paper.URL
    try:
        if dataset.hub is None:
            return paper.read_levels(paper.download(Path(dataset.local).name)), network
        rows = _download_split(*dataset.hub)
    except Exception as error:  # the download libraries raise many kinds of error
        reason = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"No source has {name}. There are three ways to get it:\n"
            f"  1. name a file with the option data_file (columns: {', '.join(dataset.columns)});\n"
            f"  2. set {DATA_VARIABLE} to a folder that holds {dataset.local};\n"
            f"  3. download it from {network}, which failed: {type(error).__name__}: {reason}\n"
            f"To try something now, run the task {_BUNDLED.get(name, 'news_demo_causal')}, whose data is bundled."
        ) from error
    return DataFile(Path(dataset.hub[0]), list(rows[0]), rows), network


def _rows(name: str, dataset: Dataset, table: DataFile) -> list[dict[str, Any]]:
    """Convert a file's rows to the data set's own column names and types."""
    columns = {own: _column(name, dataset, table, own) for own in dataset.columns + dataset.optional}
    values = {own: _values(table, column, own, required=own in dataset.columns) for own, column in columns.items()}
    return [dict(zip(values, cells, strict=True)) for cells in zip(*values.values(), strict=True)]


def _values(table: DataFile, column: str | None, own: str, required: bool) -> list[Any]:
    """Read the file's `column` as the data set's standard column `own`. All values are None if `column` is None."""
    if column is None:
        return [None] * len(table.rows)
    if own == "retrieved_contexts":
        # Keep a missing context as an empty string, since an empty list would mean that retrieval found nothing.
        contexts = read_contexts(table, column)
        return [[context] if isinstance(context, str) and context.strip() else context for context in contexts]
    if own == "answers":
        return [{"text": list(answers)} if answers else None for answers in read_references(table, column)]
    if own in ("highlights", "reference"):
        return [texts[0] if len(texts) == 1 else list(texts) or None for texts in read_references(table, column)]
    return [_value(own, cell, where, required) for cell, where in table.cells(column)]


def _column(name: str, dataset: Dataset, table: DataFile, own: str) -> str | None:
    found = table.matching([own]) or table.matching(_OTHER_NAMES.get(own, ()))
    if own == "user_input":
        clear = table.matching(["user_input", "question"])  # beside these, `source` says where a row came from
        found = clear or found or tool_columns(table, "question", None)
    elif own in _LOG_ROLES and not table.matching([own]):
        found = tool_columns(table, _LOG_ROLES[own], _column(name, dataset, table, "user_input")) or found
    if len(found) > 1:
        raise InputError(f"{table.path.name}: {quoted(found)} could each be the {own}. Name only one of them {own!r}.")
    if not found and own in dataset.columns:
        raise InputError(
            f"{table.path.name} has no column {own!r}, only {quoted(table.columns)}. "
            f"A file for {name} needs {quoted(dataset.columns)}, and may have {quoted(dataset.optional)}."
        )
    if found and found[0] != own:
        log.info("%s: %s from the column %r.", table.path.name, own, found[0])
    return found[0] if found else None


def _value(own: str, cell: Any, where: str, required: bool) -> Any:
    value = text(cell, where)
    if not value.strip():
        if required:
            raise InputError(f"{where}: the {own} is empty. Fill it in, or remove the row.")
        return None
    if own == "level":
        if not (whole := re.fullmatch(r"(-?\d{1,9})([.,]0+)?", value.strip())):
            raise InputError(f"{where}: {quoted([value])} is not a level. Write a whole number, such as 3.")
        return int(whole[1])
    return value if own in _OTHER_NAMES and own != "label" else value.strip()  # labels and ids must match exactly


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]


def _download_split(repository: str, configuration: str | None, split: str) -> list[dict[str, Any]]:
    """Download one split's Parquet files from the Hub. `datasets` would fetch all splits: over 1 GB for CNN/DailyMail.

    `datasets` is the fallback for a repository without such files, and for an offline machine with cached data.
    """
    import datasets
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError
    from pyarrow import parquet

    pattern = f"{configuration or 'data'}/{split}-*.parquet"
    with suppress(LocalEntryNotFoundError):
        folder = Path(snapshot_download(repository, repo_type="dataset", allow_patterns=pattern))
        if files := sorted(folder.glob(pattern)):
            return [row for file in files for row in parquet.read_table(file).to_pylist()]
    return datasets.load_dataset(repository, configuration, split=split).to_list()
