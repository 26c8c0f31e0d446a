"""Bringing what an earlier release stored up to today's format, as it is read. No file is rewritten."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.records import FORMAT_VERSION, Record
from lm_eval_causal.metrics import qaci_pool
from lm_eval_causal.metrics.base import store_values
from lm_eval_causal.metrics.copied import copied_share
from lm_eval_causal.metrics.reasoning import update_from_curve
from lm_eval_causal.store.validation import require_consistent, require_type


class LaterFormat(InputError):
    """A file was written by a later release."""


def _add_pool_metrics(record: Record) -> None:
    record.copied_share = copied_share(record)
    if len(record.pool_logprobs_bits):
        values = qaci_pool.against_others(record.pool_logprobs_bits, record.own_index, _all_others(record))
        store_values(qaci_pool, values, record)


def _add_pool_others(record: Record) -> None:
    """Before format 3, the pool share compared with every other question of the pool."""
    record.pool_others = _all_others(record)


def _all_others(record: Record) -> list[int]:
    return [index for index in range(len(record.pool_ids)) if index != record.own_index]


# For each format, what turns a record of the one before into one of it.
_RECORD_STEPS: dict[int, Callable[[Record], None]] = {2: _add_pool_metrics, 3: _add_pool_others, 4: update_from_curve}


def require_known_format(version: Any, path: Path) -> None:
    """Raise `LaterFormat` unless this release can read the file at `path`, which has the format `version`."""
    if version not in range(1, FORMAT_VERSION + 1):
        raise LaterFormat(
            f"{path} has format version {version}, and this release reads versions up to {FORMAT_VERSION}. "
            "Upgrade lm-eval-causal."
        )


def read_record(row: Mapping[str, Any]) -> Record:
    """A record from the stored form of any release. What an earlier one lacks is worked out."""
    require_type(row, Record, f"record {row.get('id')!r}")
    record = Record.from_dict(row)
    require_consistent(record)
    for version, step in _RECORD_STEPS.items():
        if version > row.get("format_version", FORMAT_VERSION):
            step(record)
    return record
