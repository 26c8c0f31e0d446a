"""Reads values nested in a table's cells as extra columns, named by paths like `outputs.answer` or `choices.0.text`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from lm_eval_causal.data.formats.data_file import DataFile, fold
from lm_eval_causal.data.printed import unprinted

_INDEX_IN_BRACKETS = re.compile(r"\[(-?\d+)\]")
_INDEX = re.compile(r"-?\d{1,9}")


def with_nested_columns(table: DataFile, paths: Iterable[str]) -> DataFile:
    """Add a column to `table` for each dotted path, such as `outputs.answer`, that is new and not empty in all rows."""
    outer_cells: dict[str, list[Any]] = {}
    added: dict[str, list[Any]] = {}
    for path in dict.fromkeys(paths):
        outer, keys = split_path(table, path)
        is_added = fold(path) in map(fold, added)
        if outer is None or is_added or table.matching([path]):
            continue
        if outer not in outer_cells:
            outer_cells[outer] = [unprinted(cell, where) for cell, where in table.cells(outer)]
        values = [_value_at(cell, keys) for cell in outer_cells[outer]]
        if any(cell and value is not None for cell, value in zip(outer_cells[outer], values, strict=True)):
            added[path] = values
    if not added:
        return table
    rows = [row | {path: values[index] for path, values in added.items()} for index, row in enumerate(table.rows)]
    return replace(table, columns=[*table.columns, *added], rows=rows)


def split_path(table: DataFile, path: str) -> tuple[str | None, list[str]]:
    """Split a dotted path such as `outputs.answer` into the column it starts with (or None) and the other keys."""
    keys = _INDEX_IN_BRACKETS.sub(r".\1", path).split(".")
    for length in reversed(range(1, len(keys))):
        columns = table.matching([".".join(keys[:length])])
        if columns:
            return columns[0], keys[length:]
    return None, keys


def sibling_paths(table: DataFile, path: str) -> list[str]:
    """List the paths of a nested value's siblings, such as `outputs.id` for `outputs.answer`, from the first row."""
    outer, keys = split_path(table, path)
    if outer is None:
        return []
    holder = _value_at(unprinted(*table.cell(0, outer)), keys[:-1])
    if not isinstance(holder, dict):
        return []
    return [".".join([outer, *keys[:-1], key]) for key in holder]


def _value_at(value: Any, keys: Sequence[str]) -> Any:
    """Look up `keys` in turn in nested dicts and lists, or return None. A non-numeric key is mapped over a list."""
    if not keys:
        return value
    key, *rest = keys
    if isinstance(value, dict):
        by_folded_key = {fold(name): item for name, item in value.items()}
        return _value_at(value.get(key, by_folded_key.get(fold(key))), rest)
    if not isinstance(value, list):
        return None
    if _INDEX.fullmatch(key):
        in_range = -len(value) <= int(key) < len(value)
        return _value_at(value[int(key)], rest) if in_range else None
    items = [_value_at(item, keys) for item in value]
    return None if items and all(item is None for item in items) else items
