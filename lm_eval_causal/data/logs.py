"""Reads the log columns that hold several texts: conversations, retrieved passages and references.

JSON and Parquet hold such lists as they are. In CSV and workbooks they were printed into a cell, and are parsed again.
"""

import re
from collections.abc import Callable
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data import layouts
from lm_eval_causal.data.cells import text, texts
from lm_eval_causal.data.formats.data_file import DataFile, fold
from lm_eval_causal.data.layouts import USER, Names
from lm_eval_causal.data.messages import Message, holds_messages, read_history, read_messages
from lm_eval_causal.data.passages import find_text, passage_text
from lm_eval_causal.data.printed import looks_like_list, parse_printed

_Cell = tuple[Any, str]  # a value, and its location for error messages

# Matches `|`. The group `joins` is set if it separates passages, but not in a Markdown table or between spaces.
_BAR = re.compile(r"(?m)^[ \t]*\|.*\|[ \t]*$| \| |(?P<joins>\|)")
_PRINTED_TEXTS = re.compile(r"\s*[\[{]\s*[^\]}\s]")  # excludes a lone `[]`, which may be a real reference


def read_questions(table: DataFile, column: str) -> list[list[Message]]:
    """Read each row's conversation. A plain question becomes a conversation of one message."""
    cells = _parsed_cells(table, column, layouts.CONVERSATION_COLUMNS, lambda value, _: holds_messages(value))
    has_conversations = any(holds_messages(value) for value, _ in cells)
    needs_conversations = has_conversations and _is_named(column, layouts.CONVERSATION_COLUMNS)
    conversations = []
    for value, where in cells:
        if needs_conversations or holds_messages(value):
            conversations.append(read_messages(value, where))
        else:
            conversations.append([Message(USER, text(value, where))])
    return conversations


def read_histories(table: DataFile, column: str) -> list[list[Message]]:
    """Read each row's earlier turns from a chat history column."""
    cells = _parsed_cells(table, column, (column.rpartition(".")[2],), lambda value, _: isinstance(value, list))
    return [read_history(value, where) for value, where in cells]


def read_contexts(table: DataFile, column: str) -> list[str | list[str]]:
    """Read each row's context, as a string ("" if there is none) or as a possibly empty list of retrieved passages."""
    cells = _parsed_cells(table, column, layouts.PASSAGE_COLUMNS, _holds_passages)
    has_lists = any(isinstance(value, list) for value, _ in cells)
    file_joins_passages = any(_is_named(name, layouts.BAR_JOINED_COLUMNS[:1]) for name in table.columns)
    is_joined = file_joins_passages and _is_named(column, layouts.BAR_JOINED_COLUMNS) and not has_lists
    contexts: list[str | list[str]] = []
    for value, where in cells:
        if isinstance(value, dict):
            contexts.append([_passage(value, where)])
        elif isinstance(value, list):
            contexts.append([_passage(item, where) for item in value])
        elif is_joined and isinstance(value, str):
            contexts.append([_passage(piece, where) for piece in _split_at_bars(text(value, where))])
        else:
            contexts.append(text(value, where))
    return contexts


def read_references(table: DataFile, column: str, answer_column: str | None = None) -> list[tuple[str, ...]]:
    """Read each row's reference answers. A cell like `["a", "b"]` is split, unless the model's answers are lists."""
    answers_are_lists = answer_column is not None and all(looks_like_list(row[answer_column]) for row in table.rows)
    prints_texts = any(isinstance(row[column], str) and _PRINTED_TEXTS.match(row[column]) for row in table.rows)
    if (answers_are_lists or not prints_texts) and not _is_named(column, layouts.REFERENCE_LIST_COLUMNS):
        cells = table.cells(column)
    else:
        cells = _parsed_cells(table, column, layouts.REFERENCE_LIST_COLUMNS, _holds_references)
    return [texts(value, where) for value, where in cells]


def _is_named(column: str, names: Names) -> bool:
    """Whether a column's name, or its last part in a dotted path such as `outputs.answer`, is one of `names`."""
    return fold(column.rpartition(".")[2]) in map(fold, names)


def _parsed_cells(
    table: DataFile, column: str, list_names: Names, is_wanted: Callable[[Any, str], bool]
) -> list[_Cell]:
    """Return a column's cells, with lists that were saved as text parsed back into lists.

    Args:
        table: The file.
        column: The column to read.
        list_names: Names that say that a column holds lists. Under another name, a true text may begin like a list.
            So there a cell is parsed only if the file's format has no lists, and `is_wanted` accepts the result.
        is_wanted: Whether a parsed value, found at the given place, is of the kind that this column holds.
    """
    cells = table.cells(column)
    always_lists = _is_named(column, list_names)
    if table.has_lists and not always_lists:
        return cells

    parsed_cells = []
    broken_places = []
    holds_lists = always_lists
    for cell, where in cells:
        parsed = parse_printed(cell, where, expects_list=always_lists)
        if parsed is None and looks_like_list(cell):
            broken_places.append(where)
        if parsed is not None and (is_wanted(parsed, where) or (always_lists and isinstance(parsed, list))):
            parsed_cells.append((parsed, where))
            holds_lists = True
        else:
            parsed_cells.append((cell, where))
    if holds_lists and broken_places:
        raise InputError(
            f"{broken_places[0]}: this begins like a list, but is not a whole one. It may have been cut short, as a "
            "spreadsheet cuts long cells. Fix it, or save the log as JSON Lines."
        )
    return parsed_cells


def _holds_passages(value: Any, where: str) -> bool:
    """Whether a parsed context cell is a list of retrieved passages, rather than other JSON to be kept as text."""
    return isinstance(value, list) and all(item is None or find_text(item, where) is not None for item in value)


def _holds_references(value: Any, where: str) -> bool:
    """Whether a parsed cell holds reference answers: a list of strings, or SQuAD's `{"text": [...]}`."""
    if isinstance(value, dict):
        return isinstance(value.get("text"), list)
    return all(isinstance(item, str) or (isinstance(item, dict) and "text" in item) for item in value)


def _passage(item: Any, where: str) -> str:
    if isinstance(item, str | list | dict):
        item = passage_text(item, where)
    return text(item, where)


def _split_at_bars(joined: str) -> list[str]:
    """Split passages that were joined with `|`. An empty text gives an empty list."""
    passages = []
    start = 0
    for bar in _BAR.finditer(joined):
        if bar["joins"]:
            passages.append(joined[start : bar.start()])
            start = bar.end()
    return [*passages, joined[start:]] if joined else []
