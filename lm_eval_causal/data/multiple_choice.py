"""Detects files of multiple-choice items, which the `score` command would misread as questions with written answers."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.formats.data_file import DataFile, quoted, tidy
from lm_eval_causal.data.formats.grid import blank
from lm_eval_causal.data.printed import unprinted
from lm_eval_causal.data.roles import ColumnRoles

_LIST_NAMES = ("options", "choices", "endings", "answer_choices", "answer_options", "alternatives")
# Matches a column name for one answer option: a letter, or a word plus a letter or number, as in `ending0`.
_OPTION_NAME = re.compile(
    r"\(?(?P<letter>[^\W\d_])[).:]?"
    r"|(?P<word>option|opt|op|choice|answer|ending|sol|alternative)[ _-]?\(?(?:[a-r]|\d\d?)\)?",
    re.IGNORECASE,
)
_ALPHABET_STARTS = ("ab", "αβ", "аб", "أب", "אב", "कख", "甲乙")
_KEY_NAMES = ("label", "gold", "key", "answer_key", "correct", "correct_answer", "correct_option", "answer_index")
_LABEL = re.compile(r"(?:(?:option|choice)[ _]?)?\(?(?P<label>[^\W\d_]|\d\d?)(?:\.0)?[).:]?", re.IGNORECASE)
_MOST = 0.8  # the share of rows that must hold an answer key, so that a few faulty rows do not hide the file's kind


def refuse_multiple_choice(table: DataFile, roles: ColumnRoles, answer_is_named: bool) -> None:
    """Raise `InputError` if the file's answers are really the answer key of multiple-choice items.

    Args:
        table: The file.
        roles: The columns of each role.
        answer_is_named: Whether the user named the answer column. Then only option labels, such as "B", are refused.
    """
    used = {column for columns in roles.values() for column in columns}
    option_columns = option_columns_of(table, [column for column in table.columns if column not in used])
    for column in roles["answer"] or [*roles["reference"], *table.matching(_KEY_NAMES)]:
        keys = [str(row[column]).strip() for row in table.rows]
        if option_columns:
            options = [_options(table, index, option_columns) for index in range(len(keys))]
            is_key = [
                _is_label(key, len(own)) or (not answer_is_named and key in own)
                for key, own in zip(keys, options, strict=True)
            ]
            place = quoted(option_columns)
        elif roles["answer"] and not answer_is_named and not table.logged:
            question = roles["question"][0]
            is_key = [_labels_an_option(key, str(row[question])) for key, row in zip(keys, table.rows, strict=True)]
            place = quoted([question])
        else:
            return
        if sum(is_key) >= _MOST * len(keys):
            metadata = json.dumps({"data_file": str(table.path)})
            raise InputError(
                f"{table.path.name} holds multiple-choice items, with options in {place} and a key in {column!r}. "
                "`score` is for written answers, and would take the key for one. To audit the items, run "
                f"`lm_eval --model hf-causal --tasks multiple_choice_causal --metadata '{metadata}'`. To probe them, "
                "use `lm-eval-causal probe --items`. If a column does hold written answers, name it with "
                "--answer-column."
            )


def option_columns_of(table: DataFile, unused: Sequence[str]) -> list[str]:
    """Find the column that holds a list of options, or the columns that hold one option each. Empty if none."""
    lists = [column for column in table.matching(_LIST_NAMES) if column in unused]
    if lists:
        return lists[:1]
    series = defaultdict(list)
    for column in unused:
        if match := _OPTION_NAME.fullmatch(tidy(column)):
            series[(match["word"] or "").casefold()].append(column)
    first_letters = {tidy(column).strip("().:").casefold() for column in series[""]}
    if not any(set(start) <= first_letters for start in _ALPHABET_STARTS):  # `x` and `y` are not options
        del series[""]
    return next((columns for columns in series.values() if len(columns) > 1), [])


def _options(table: DataFile, index: int, columns: Sequence[str]) -> list[str]:
    values: Any = [table.rows[index][column] for column in columns]
    if len(columns) == 1:
        values = unprinted(*table.cell(index, columns[0]))
    if isinstance(values, dict):  # ARC's {"text": [...], "label": [...]}, or a text for each letter
        values = values.get("text", list(values.values()))
    if not isinstance(values, list):
        values = re.split(r"[|;,\n]", str(values))
    return [str(value).strip() for value in values if not blank(value)]


def _is_label(key: str, option_count: int) -> bool:
    match = _LABEL.fullmatch(key)
    return match is not None and (not match["label"].isdecimal() or int(match["label"]) <= option_count)


def _labels_an_option(key: str, question: str) -> bool:
    """Whether the answer `key` is a letter that labels one of several options listed in the question's text."""
    match = _LABEL.fullmatch(key)
    letters = set(re.findall(r"(?<!\S)\(?([^\W\d_])[).:]\s", question))
    return match is not None and match["label"] in letters and len(letters) > 1
