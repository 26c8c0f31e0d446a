"""Bringing what an earlier release stored up to today's format, as it is read. No file is rewritten."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.records import FORMAT_VERSION, Record

# For each format, what turns a record of the one before into one of it.
_RECORD_STEPS: dict[int, Callable[[Record], None]] = {}


def require_known_format(version: Any, path: Path) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {version}, and this release reads versions up to {FORMAT_VERSION}. "
            "Upgrade lm-eval-causal."
        )


def read_record(row: Mapping[str, Any]) -> Record:
    record = Record.from_dict(row)
    for version, step in _RECORD_STEPS.items():
        if version > row["format_version"]:
            step(record)
    return record
