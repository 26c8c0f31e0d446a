"""JSON and JSON Lines, in the shapes in which people keep rows."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lm_eval_causal.core.errors import MAX_JSON_DEPTH, InputError
from lm_eval_causal.data.formats.data_file import DataFile, Number, fold, listed, repeated
from lm_eval_causal.data.formats.samples import is_sample, sample_rows
from lm_eval_causal.data.rows import Logged

_MAX_COLUMNS = 1000  # every row is given every key, so keys that are really ids would need rows squared
_GAP = re.compile(r"[\s,]*")
_SHAPES = 'Give a list of objects such as [{"question": "...", "answer": "..."}], or one such object a line.'


def read_json(path: Path, text: str, expected: frozenset[str]) -> DataFile:
    """One parser serves both suffixes, since each is often saved under the other's name."""
    items, logged = list(_values(path, text)), list[Logged]()
    if len(items) == 1 and not _is_row(items[0][1], expected):
        items = [(f"item {number}", item) for number, item in enumerate(_unwrap(path, items[0][1], expected), 1)]
    if items and is_sample(items[0][1]):
        items, logged = sample_rows(path, items)
    if all(isinstance(item, str) for _, item in items):
        items = [(place, {"question": item}) for place, item in items]
    for place, item in items:
        if not isinstance(item, dict):
            raise InputError(f"{path.name}, {place}: this is not an object. {_SHAPES}")
    items = [(place, item) for place, item in items if item]
    columns = list(dict.fromkeys(key for _, item in items for key in item))
    if len(columns) > _MAX_COLUMNS:
        raise InputError(f"{path.name}: the rows have over {_MAX_COLUMNS:,} different keys. {_SHAPES}")
    rows = [{name: item.get(name) for name in columns} for _, item in items]
    return DataFile(path, columns, rows, [place for place, _ in items], logged, has_lists=True)


def _values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    decoder = json.JSONDecoder(
        parse_float=_float, parse_int=_integer, parse_constant=_constant, object_pairs_hook=_object
    )
    line, counted, end = 1, 0, 0
    while (gap := _GAP.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
            _check_depth(value, MAX_JSON_DEPTH)
        except RecursionError:
            raise InputError(
                f"{path.name}, line {line}: JSON is nested deeper than the limit of {MAX_JSON_DEPTH}. Flatten it."
            ) from None
        except json.JSONDecodeError as error:
            begun = f" in the value that starts on line {line}" if error.lineno != line else ""
            raise InputError(
                f"{path.name}, line {error.lineno}: not valid JSON{begun} ({error.msg.removesuffix(' at')} at column "
                f'{error.colno}). Look for a cut-off line, a comment, a stray comma, or quotes other than ".'
            ) from None
        except InputError as error:
            raise InputError(f"{path.name}, from line {line}: {error}") from None
        yield f"line {line}", value


def _check_depth(value: Any, levels: int) -> None:
    if isinstance(value, list | dict):
        if not levels:
            raise RecursionError
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, levels - 1)


def _float(spelling: str) -> float:
    value = float(spelling)
    return value if repr(value) == spelling else Number(value, spelling)


def _integer(spelling: str) -> float:
    return int(spelling) if len(spelling) < 100 and spelling != "-0" else Number(float(spelling), spelling)


def _constant(spelling: str) -> float | None:
    return None if spelling == "NaN" else Number(float(spelling), spelling)  # NaN is how pandas spells an empty cell


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise InputError(f"an object has the key {repeated(key for key, _ in pairs)} more than once. Keep one.")
    return result


def _is_row(value: Any, expected: frozenset[str]) -> bool:
    """Whether a file's only value is a row itself, rather than a holder of rows."""
    if not isinstance(value, dict):
        return not isinstance(value, list)
    nested = {key: item for key, item in value.items() if isinstance(item, (list, dict))}
    if is_sample(value) or not nested or any(map(_is_conversation, nested.values())):
        return True
    own_names = expected.intersection(map(fold, value.keys() - nested.keys()))
    holds_rows = any(
        isinstance(item, list) and item and isinstance(item[0], dict) and expected.intersection(map(fold, item[0]))
        for key, item in nested.items()
        if fold(key) not in expected
    )
    holds_questions = any(fold(key) == "questions" for key in nested)
    return bool(own_names) and not holds_rows and not holds_questions


def _is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict) and {"role", "content"} <= {*value[0]}


def _unwrap(path: Path, value: Any, expected: frozenset[str]) -> list[Any]:
    if isinstance(value, list):
        return value
    lists = {key: item for key, item in value.items() if isinstance(item, list)}
    objects = {key: item for key, item in value.items() if isinstance(item, dict)}
    names_columns = bool(expected.intersection(map(fold, value)))
    if len(objects) == len(value):
        if not names_columns and any(expected.intersection(map(fold, item)) for item in objects.values()):
            return [item if "id" in map(fold, item) else {"id": key, **item} for key, item in objects.items()]
        index = dict.fromkeys(key for column in objects.values() for key in column)  # pandas' default shape
        return [{name: column.get(key) for name, column in objects.items()} for key in index]
    of_rows = [key for key, item in lists.items() if item and isinstance(item[0], dict) and fold(key) not in expected]
    of_rows += [key for key in lists.keys() & {"messages"} if lists[key] and isinstance(lists[key][0], dict)]
    if len(lists) == 1 and (of_rows or not expected.intersection(map(fold, lists))):
        return next(iter(lists.values()))
    if lists and (not of_rows or expected.intersection(map(fold, lists))):
        if len({len(column) for column in lists.values()}) > 1:
            raise InputError(
                f"{path.name}: the lists {listed(lists)} differ in length, so they are no columns. {_SHAPES}"
            )
        return [dict(zip(lists, cells, strict=True)) for cells in zip(*lists.values(), strict=True)]
    if len(of_rows) == 1:
        return lists[of_rows[0]]
    raise InputError(f"{path.name}: cannot tell which of {listed(value)} holds the rows. {_SHAPES}")
