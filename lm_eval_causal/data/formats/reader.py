"""Tell a file's format, and hand it to that format's reader."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path

from lm_eval_causal.core.errors import MAX_FIELD_CHARS, InputError
from lm_eval_causal.data.formats.data_file import DataFile, check_text, fold
from lm_eval_causal.data.formats.decoding import choose_encoding, read_text
from lm_eval_causal.data.formats.delimited import LineGuard, read_delimited, read_lines
from lm_eval_causal.data.formats.json_rows import JsonGuard, read_json
from lm_eval_causal.data.formats.parquet import read_parquet
from lm_eval_causal.data.formats.workbook import read_workbook

_FORMATS = "JSON Lines, JSON, CSV, TSV, xlsx, Parquet or plain text"
_JSON_START = re.compile(r'[\ufeff\s]*(\{\s*"[^\n]*"\s*:|\[\s*(\{\s*"|"))')
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old (.xls) or password-protected Office file",
    b"\x1f\x8b": "compressed with gzip",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"\xfd7zXZ": "compressed with xz",
    b"%PDF-": "a PDF",
    b"{\\rtf": "rich text (RTF)",
    b"\x89PNG": "a picture",
    b"version https://git-lfs": "a Git LFS pointer, not the data (run git lfs pull)",
}


def read_file(path: str | Path, *, encoding: str | None = None, expected: Collection[str] = ()) -> DataFile:
    """Read a file of rows in any supported format. Text stays as typed, and there is at least one row.

    `expected` holds column names that the caller looks for, in any letter case. They help to find the delimiter and a
    header under a title; their absence is no error here.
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
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is {'a folder' if path.is_dir() else 'not a regular file'}. Name a file: {_FORMATS}.")
    with path.open("rb") as file:
        head = file.read(4096)
    suffix = path.suffix.lower()
    if not head:
        raise InputError(f"{path.name} is empty. Give a file with at least one row of data.")
    for magic, kind in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise InputError(f"{path.name} is {kind}. Give it as {_FORMATS}.")
    if head.startswith(b"PK\x03\x04") or suffix in (".xlsx", ".xlsm"):
        return read_workbook(path, expected)
    if head.startswith(b"PAR1\x15") or suffix == ".parquet":
        return read_parquet(path)

    encoding = choose_encoding(path, encoding)
    if suffix in (".json", ".jsonl", ".ndjson") or _JSON_START.match(head.decode(encoding, "ignore")):
        return read_json(path, read_text(path, encoding, JsonGuard(path)), expected)
    if suffix not in (".csv", ".tsv", ".tab", ".txt", ".text", ""):
        raise InputError(
            f"{path.name}: cannot tell the format from {suffix!r}. End its name in .jsonl, .json, .csv, .tsv, .xlsx, "
            ".parquet, or .txt for a question a line."
        )
    read = read_delimited if suffix in (".csv", ".tsv", ".tab") else read_lines
    return read(path, read_text(path, encoding, LineGuard(path)), expected)
