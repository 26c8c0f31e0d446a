"""Reads rows from JSON and JSON Lines files, whether stored as a list of objects, as columns, or keyed by id."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from lm_eval_causal.core.checks import is_nested_deeper
from lm_eval_causal.core.errors import MAX_JSON_DEPTH, InputError
from lm_eval_causal.data.formats.data_file import DataFile, Number, fold, quoted, repeated
from lm_eval_causal.data.formats.limits import too_deep
from lm_eval_causal.data.formats.samples import is_sample, sample_rows
from lm_eval_causal.data.layouts import is_message
from lm_eval_causal.data.rows import Logged

_MAX_COLUMNS = 1000  # every row gets every key, so keys that are really ids would take quadratic memory
_MAX_INTEGER_DIGITS = 100
_VALUE_START = re.compile(r"[^\s,]")  # whitespace and commas may separate the top-level values
_SHAPES = 'Give a list of objects such as [{"question": "...", "answer": "..."}], or one such object a line.'
# Keys that can name either a column or, at a JSON file's top level, the list that holds all the rows.
_HOLDER_NAMES = frozenset({"messages", "conversations", "inputs", "outputs", "history", "turns", "item", "sample"})


def read_json_rows(path: Path, text: str, expected: frozenset[str]) -> DataFile:
    """Read JSON or JSON Lines with one parser, since files of either format often have the other's suffix."""
    items = list(_parse_values(path, text))
    if len(items) == 1 and not _is_row(items[0][1], expected):
        held_rows = _rows_within(path, items[0][1], expected)
        items = [(f"item {number}", item) for number, item in enumerate(held_rows, 1)]
    logged: list[Logged] = []
    if items and is_sample(items[0][1]):
        items, logged = sample_rows(path, items)
    if all(isinstance(item, str) for _, item in items):
        items = [(place, {"question": item}) for place, item in items]

    objects = {}
    for number, (place, item) in enumerate(items):
        if _is_conversation(item, expected):
            item = {"messages": item}
        if not isinstance(item, dict):
            raise InputError(f"{path.name}, {place}: this is not an object. {_SHAPES}")
        if item:
            objects[number] = item
    columns = list(dict.fromkeys(key for item in objects.values() for key in item))
    if len(columns) > _MAX_COLUMNS:
        raise InputError(f"{path.name}: the rows have over {_MAX_COLUMNS:,} different keys. {_SHAPES}")
    rows = [{name: item.get(name) for name in columns} for item in objects.values()]
    places = [items[number][0] for number in objects]
    return DataFile(path, columns, rows, places, logged, has_lists=True)


def _parse_values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """Yield each top-level JSON value, with the line on which it starts."""
    decoder = json.JSONDecoder(
        parse_float=_parse_float, parse_int=_parse_integer, parse_constant=_parse_constant, object_pairs_hook=_object
    )
    line = 1
    start = end = 0
    while opening := _VALUE_START.search(text, end):
        line += text.count("\n", start, opening.start())
        start = opening.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise too_deep(f"{path.name}, line {line}") from None
        except json.JSONDecodeError as error:
            raise _not_json(path, line, error) from None
        except InputError as error:
            raise InputError(f"{path.name}, from line {line}: {error}") from None
        if is_nested_deeper(value, MAX_JSON_DEPTH):
            raise too_deep(f"{path.name}, line {line}")
        yield f"line {line}", value


def _not_json(path: Path, first_line: int, error: json.JSONDecodeError) -> InputError:
    begun = f" in the value that starts on line {first_line}" if error.lineno != first_line else ""
    reason = error.msg.removesuffix(" at")
    return InputError(
        f"{path.name}, line {error.lineno}: not valid JSON{begun} ({reason} at column {error.colno}). "
        'Look for a cut-off line, a comment, a stray comma, or quotes other than ".'
    )


def _parse_float(spelling: str) -> float:
    """Parse a JSON float. If it would print differently from its source, return a `Number` that keeps the text."""
    value = float(spelling)
    return value if repr(value) == spelling else Number(value, spelling)


def _parse_integer(spelling: str) -> float:
    if len(spelling) >= _MAX_INTEGER_DIGITS or spelling == "-0":
        return Number(float(spelling), spelling)
    return int(spelling)


def _parse_constant(spelling: str) -> float | None:
    return None if spelling == "NaN" else Number(float(spelling), spelling)  # NaN is how pandas spells an empty cell


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise InputError(f"an object has the key {repeated(key for key, _ in pairs)} more than once. Keep one.")
    return result


def _column_names(keys: Iterable[str], expected: frozenset[str]) -> frozenset[str]:
    """Return the keys of an object that are expected column names."""
    return expected.intersection(map(fold, keys))


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _looks_like_row(value: dict[str, Any], expected: frozenset[str]) -> bool:
    """Whether a JSON object has an expected column name as a key, other than `id`, which nested objects have too."""
    return bool(_column_names(value, expected) - {"id"})


def _is_conversation(value: Any, expected: frozenset[str]) -> bool:
    return _holds_objects(value) and is_message(value[0]) and not _looks_like_row(value[0], expected)


def _lists_of_rows(value: dict[str, Any], expected: frozenset[str]) -> list[str]:
    """Find a JSON object's keys that may hold the file's rows: those with a list of objects and no column's name."""
    column_names = expected - _HOLDER_NAMES
    return [key for key, item in value.items() if _holds_objects(item) and fold(key) not in column_names]


def _is_row(value: Any, expected: frozenset[str]) -> bool:
    """Whether a JSON file's single top-level value is itself one row of data, rather than a container of rows."""
    if isinstance(value, list):
        return _is_conversation(value, expected)
    if not isinstance(value, dict):
        return True
    nested = {key: item for key, item in value.items() if isinstance(item, list | dict)}
    if is_sample(value) or not nested or any(_is_conversation(item, expected) for item in nested.values()):
        return True
    if any(_looks_like_row(value[key][0], expected) for key in _lists_of_rows(value, expected)):
        return False
    if "questions" in map(fold, nested):
        return False
    has_plain_cells = bool(_column_names(value.keys() - nested.keys(), expected))
    has_nested_cells = any(
        fold(key) in expected and isinstance(item, dict) and _looks_like_row(item, expected)
        for key, item in nested.items()
    )
    return has_plain_cells or has_nested_cells


def _rows_within(path: Path, value: Any, expected: frozenset[str]) -> list[Any]:
    """Extract rows from a JSON file's root value: a list, a dict of columns, rows keyed by id, or a wrapped list."""
    if isinstance(value, list):
        return value
    if all(isinstance(item, dict) for item in value.values()):
        return _rows_of_objects(value, expected)

    lists = {key: item for key, item in value.items() if isinstance(item, list)}
    holders = _lists_of_rows(value, expected)
    has_columns = bool(_column_names(lists, expected))
    if len(lists) == 1 and (holders or not has_columns):
        (rows,) = lists.values()
        return rows
    if lists and (has_columns or not holders):
        if len({len(column) for column in lists.values()}) > 1:
            raise InputError(
                f"{path.name}: the lists {quoted(lists)} differ in length, so they are not columns. {_SHAPES}"
            )
        return [dict(zip(lists, cells, strict=True)) for cells in zip(*lists.values(), strict=True)]
    if len(holders) > 1:
        holders = [key for key in holders if _looks_like_row(lists[key][0], expected)]
    if len(holders) == 1:
        return lists[holders[0]]
    raise InputError(f"{path.name}: cannot tell which of {quoted(value)} holds the rows. {_SHAPES}")


def _rows_of_objects(objects: dict[str, dict[str, Any]], expected: frozenset[str]) -> list[dict[str, Any]]:
    """Extract rows from a dict of dicts: either {id: row}, or {column: {row index: cell}} as pandas writes."""
    holds_rows = any(_column_names(item, expected) for item in objects.values())
    if holds_rows and not _column_names(objects, expected):
        return [item if "id" in map(fold, item) else {"id": key, **item} for key, item in objects.items()]
    row_keys = dict.fromkeys(key for column in objects.values() for key in column)
    return [{name: column.get(key) for name, column in objects.items()} for key in row_keys]
