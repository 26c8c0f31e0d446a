"""Saves and loads a run's metric definitions (name, range, direction), and infers them for a task's own metrics."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import msgspec

from lm_eval_causal.core.keys import Key, Keys
from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.registry import task_key


def dump_keys(keys: Keys) -> list[dict[str, Any]]:
    """Convert a run's non-causal metric definitions to JSON, omitting default fields. Infinite bounds become null."""
    stored = []
    for key in (key for key in keys.values() if key.role != "causal"):
        default = asdict(Key(key.name))
        fields = {name: value for name, value in asdict(key).items() if name == "name" or value != default[name]}
        stored.append(fields | {"bounds": [end if math.isfinite(end) else None for end in key.bounds]})
    return stored


def load_keys(stored: Sequence[Mapping[str, Any]]) -> dict[str, Key]:
    """Load metric definitions, by metric name, from the JSON that `dump_keys` wrote."""
    keys = {}
    for fields in stored:
        lowest, highest = fields["bounds"]
        bounds = -math.inf if lowest is None else lowest, math.inf if highest is None else highest
        keys[fields["name"]] = msgspec.convert({**fields, "bounds": bounds}, Key)
    return keys


def own_keys_of(directions: Mapping[str, Any], table: Mapping[str, Any], records: Sequence[Record]) -> dict[str, Key]:
    """Infer definitions of a task's metrics: those in `directions` (higher_is_better), then other means in `table`."""
    keys = {}
    for name in dict.fromkeys(
        [*directions, *(name for name in table if f"{name}_stderr" in table and "," not in name)]
    ):
        values = [record.scores.get(name) for record in records]
        if not records and is_binomial(table.get(name), table.get(f"{name}_stderr"), table.get("documents") or 0):
            values = [0, 1]
        keys[name] = task_key(name, directions.get(name), values)
    return keys


def is_binomial(value: float | None, stderr: float | None, n: float) -> bool:
    """Whether `stderr` is the standard error of `n` independent zeros and ones with the mean `value`."""
    if value is None or stderr is None:
        return False
    return math.isclose(stderr**2 * (n - 1), value * (1 - value), rel_tol=1e-6, abs_tol=1e-15)
