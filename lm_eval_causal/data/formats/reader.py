"""Detects a file's format from its suffix, and calls that format's reader."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from lm_eval_causal.core.errors import MAX_FIELD_CHARS, InputError
from lm_eval_causal.data.formats.data_file import DataFile, fold
from lm_eval_causal.data.formats.decoding import decode
from lm_eval_causal.data.formats.delimited import read_delimited, read_lines
from lm_eval_causal.data.formats.json_rows import read_json_rows
from lm_eval_causal.data.formats.limits import check_text, check_unpacked_size, unpacked_limit
from lm_eval_causal.data.formats.parquet import read_parquet, read_saved_dataset
from lm_eval_causal.data.formats.workbook import read_workbook

_FORMATS = "JSON Lines, JSON, CSV, TSV, xlsx, Parquet or plain text"
_TEXT_READERS = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), read_json_rows),
    **dict.fromkeys((".csv", ".tsv", ".tab"), read_delimited),
    **dict.fromkeys((".txt", ".text", ""), read_lines),
}
_COMPRESSED: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_JSON_START = re.compile(r'\s*(\{\s*"[^\n]*"\s*:|\[\s*(\{\s*"|"))')


def read_file(path: str | Path, *, encoding: str | None = None, expected: Collection[str] = ()) -> DataFile:
    """Read a data file in any supported format into a table of at least one row. Text cells are kept unchanged.

    `expected` holds column names that the caller looks for, in any letter case. They help to find the delimiter and a
    header under a title; their absence is not an error here.
    """
    path = Path(path).expanduser()
    try:
        table = _read(path, encoding, frozenset(map(fold, expected)))
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror or error}. Check the path and its permissions."
        ) from None
    except MemoryError:
        raise InputError(
            f"{path.name} does not fit in memory. Split it, and keep each field within {MAX_FIELD_CHARS:,} characters."
        ) from None
    if not table.rows:
        held = "only one line, which was read as the header" if table.columns else "no rows"
        raise InputError(f"{path.name} has {held}. Give a file with at least one row of data.")
    for index, row in enumerate(table.rows):
        check_text(row, table.where(index))
    return table


def _read(path: Path, encoding: str | None, expected: frozenset[str]) -> DataFile:
    if any((path / name).is_file() for name in ("dataset_info.json", "dataset_dict.json")):
        return read_saved_dataset(path)
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is {'a folder' if path.is_dir() else 'not a regular file'}. Name a file: {_FORMATS}.")
    compressed = path.suffix.lower() in _COMPRESSED
    suffix = (path.with_suffix("") if compressed else path).suffix.lower()
    if not path.stat().st_size:
        raise InputError(f"{path.name} is empty. Give a file with at least one row of data.")
    if suffix in (".xlsx", ".xlsm"):
        return read_workbook(path, expected)
    if suffix == ".parquet":
        return read_parquet(path)
    if suffix not in _TEXT_READERS:
        raise InputError(
            f"{path.name}: cannot tell the format from {suffix!r}. End its name in .jsonl, .json, .csv, .tsv, .xlsx, "
            ".parquet, or .txt for a question a line."
        )
    text = _unfenced(decode(path.name, _unpacked(path) if compressed else path.read_bytes(), encoding))
    return (read_json_rows if _JSON_START.match(text[:4096]) else _TEXT_READERS[suffix])(path, text, expected)


def _unpacked(path: Path) -> bytes:
    """Decompress a file, and raise `InputError` as soon as the output exceeds the size limit."""
    try:
        with _COMPRESSED[path.suffix.lower()](path, "rb") as file:
            data = file.read(unpacked_limit(path) + 1)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path.name} cannot be unpacked ({error}). Fetch or compress it again.") from error
    check_unpacked_size(path, len(data))
    return data


def _unfenced(text: str) -> str:
    """Remove the Markdown code fence around data that was copied from a chat. Line numbers stay the same."""
    opening = re.match(r"\s*```\w*(?=\n)", text)
    if opening and text.count("\n```", opening.end()) == 1 and text.rstrip().endswith("\n```"):
        return "\n" * opening[0].count("\n") + text[opening.end() :].rstrip().removesuffix("```")
    return text
