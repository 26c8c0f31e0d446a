"""Validates a stored run as it is loaded, so that a damaged or edited file is reported before any report uses it.

Each function raises `ValueError`, which `folders.find` turns into a message that names the file.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import msgspec

from lm_eval_causal.core.description import Signature
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.records import FORMAT_VERSION, SCALAR_KEYS, TRACE_KEYS, Floats, Record

_STORED_AS: dict[Any, Any] = {Floats: list, Signature: Annotated[str, msgspec.Meta(pattern=r"^\w+:")]}
_FOR_EACH_OPTION = ("option_labels", "option_logprobs_bits", "blind_logprobs_bits")
_STATISTICS = {"chrf_stats": 18, "ter_stats": 2}  # the number of sacreBLEU's counts for a document
_FOR_EACH_SOURCE = ("source_effects", "source_alone_effects", "source_traces")


def require_type(value: Any, expected: Any, name: str) -> None:
    """Check JSON data against a type annotation, or against the annotated fields of a dataclass."""
    try:
        msgspec.convert(value, _schema(expected))
    except msgspec.ValidationError as error:
        raise ValueError(f"{name}: {error}") from error


@cache
def _schema(expected: Any) -> Any:
    """Build a msgspec schema. A dataclass's fields may be absent, as in earlier formats, but not mistyped."""
    if not hasattr(expected, "__dataclass_fields__"):
        return expected
    hints = get_type_hints(expected)
    present = [(item.name, _STORED_AS.get(hints[item.name], hints[item.name]), None) for item in fields(expected)]
    return msgspec.defstruct(expected.__name__, present)


def require_consistent(record: Record) -> None:
    """Check that a record's numbers are finite, its indices are in range, and its parallel lists have equal lengths."""
    options = record.options or ()
    sources = record.source_spans or ()
    tokens = record.token_texts
    problems = [
        *_unequal_lengths(record, _FOR_EACH_OPTION, options),
        *_unequal_lengths(record, _FOR_EACH_SOURCE, sources),
        *_unequal_lengths(record, ("answer_ids", *TRACE_KEYS), tokens),
        *out_of_range(record, ("right_options", "chosen_option", "blind_option"), options),
        *out_of_range(record, ("top_source",), sources),
        *out_of_range(record, ("own_index", "pool_others"), record.pool_ids or [None]),
    ]
    if record.pool_logprobs_bits.size and record.pool_logprobs_bits.shape != (len(record.pool_ids), len(tokens)):
        problems.append("pool_logprobs_bits does not have a value for each pool question and token")
    for name, length in _STATISTICS.items():
        problems += _unequal_lengths(record, [name], range(length))
    numbers = {key: getattr(record, key) for key in SCALAR_KEYS} | record.scores | record.ratings
    problems += [f"{key} is {value}" for key, value in numbers.items() if value and not math.isfinite(value)]
    if problems:
        raise ValueError(f"record {record.id!r}: {problems[0]}")


def _unequal_lengths(record: Record, names: Sequence[str], expected: Sequence[Any]) -> list[str]:
    lists: Mapping[str, Any] = {name: getattr(record, name) for name in names}
    return [
        f"{name} has {len(values)} values in place of {len(expected)}"
        for name, values in lists.items()
        if values and len(values) != len(expected)
    ]


def out_of_range(record: object, names: Sequence[str], indexed: Sequence[Any]) -> list[str]:
    """Return an error message for each of the named fields that holds an index outside the list `indexed`."""
    problems = []
    for name in names:
        value = getattr(record, name)
        indices = value if isinstance(value, list) else [value]
        if any(index is not None and index not in range(len(indexed)) for index in indices):
            problems.append(f"{name} is {value}, outside a list of {len(indexed)}")
    return problems


class LaterFormat(InputError):
    """Raised for a file whose format is too new, because a later release of this package wrote it."""


def require_known_format(version: Any, path: Path) -> None:
    """Raise `LaterFormat` unless this release can read the file at `path`, which has the format `version`."""
    if version not in range(1, FORMAT_VERSION + 1):
        raise LaterFormat(
            f"{path} has format version {version}, and this release reads versions up to {FORMAT_VERSION}. "
            "Upgrade lm-eval-causal."
        )
