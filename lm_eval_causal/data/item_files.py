"""A user's own multiple-choice items, from a file. Yes-or-no items have the options No and Yes."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.data.cells import text
from lm_eval_causal.data.formats import DataFile
from lm_eval_causal.data.formats.data_file import quoted, tidy
from lm_eval_causal.data.multiple_choice import option_columns_of
from lm_eval_causal.data.printed import unprinted

TRAIN = "train"
TEST = "test"
YES_OR_NO = ("No", "Yes")
_LABELS = {"yes": True, "true": True, "1": True, "1.0": True, "no": False, "false": False, "0": False, "0.0": False}
_NAMES = {
    "prompt": ("prompt", "question"),
    "options": ("options", "choices"),
    "label": ("label", "answer", "key", "gold", "correct", "answer_key", "answerKey", "correct_answer"),
    "id": ("id",),
    "split": ("split",),
    "group": ("group",),
}
COLUMN_NAMES = tuple(name for names in _NAMES.values() for name in names)


@dataclass(frozen=True)
class ItemRow:
    """One multiple-choice item from a user's file. `right` is the index of its right option."""

    prompt: str
    options: Sequence[str]
    right: int
    group: str
    split: str | None
    id: str  # the value in the id column, or else the row's location in the file


def read_item_rows(table: DataFile) -> list[ItemRow]:
    """Read multiple-choice items from a table. Each needs a prompt and a label, and may have options.
    The options are a list in one cell, or separate columns such as A to D.
    """
    columns = {}
    for role, names in _NAMES.items():
        found = table.matching(names)
        if role == "label":  # "label" and "answer" take precedence over the other names
            found = table.matching(names[:2]) or found
        if len(found) > 1 or (not found and role in ("prompt", "label")):
            raise InputError(
                f"{table.path.name} needs one column named {' or '.join(names)}, and has {quoted(table.columns)}."
            )
        if found:
            columns[role] = found[0]

    def cells(role: str) -> list[str]:
        values = [text(*table.cell(index, columns[role])).strip() for index in range(len(table.rows))]
        if "" in values:
            raise InputError(f"{table.where(values.index(''))}: the {role} is empty. Fill it in, or remove the row.")
        return values

    prompts = cells("prompt")
    places = [table.where(index) for index in range(len(prompts))]
    series = option_columns_of(table, [column for column in table.columns if column not in columns.values()])
    if "options" in columns and series:
        raise InputError(
            f"{table.path.name} has options in {quoted([columns['options']])} and in {quoted(series)}. Keep one."
        )
    if "options" in columns or series:
        series = sorted(series, key=lambda name: (len(tidy(name)), tidy(name).casefold())) or [columns["options"]]
        options = [_options_of_row(table, index, series) for index in range(len(prompts))]
        rights = _right_options(cells("label"), options, places, series)
    else:
        options = [YES_OR_NO] * len(prompts)
        rights = [int(yes_or_no(label, place)) for label, place in zip(cells("label"), places, strict=True)]
    contents = [fingerprint(prompt, sorted(own)) for prompt, own in zip(prompts, options, strict=True)]
    groups = cells("group") if "group" in columns else contents
    splits = _checked_splits(cells("split"), groups, contents, places) if "split" in columns else [None] * len(prompts)
    as_written = [text(*table.cell(index, columns["prompt"])) for index in range(len(prompts))]
    ids = [text(*table.cell(index, columns["id"])).strip() for index in range(len(prompts))] if "id" in columns else []
    if "" in ids or len(set(ids)) < len(prompts):
        ids = [place.removeprefix(table.path.name).strip(" ,:") for place in places]
    return [ItemRow(*row) for row in zip(as_written, options, rights, groups, splits, ids, strict=True)]


def _options_of_row(table: DataFile, index: int, columns: Sequence[str]) -> Sequence[str]:
    """Read a row's answer options. Only trailing option columns may be empty, as a gap would shift the A/B/C labels."""
    if len(columns) == 1:
        return _options(*table.cell(index, columns[0]))
    options = [text(*table.cell(index, column)).strip() for column in columns]
    while options and not options[-1]:
        options.pop()
    if len(options) < 2 or "" in options:
        missing = columns[[*options, ""].index("")]
        raise InputError(
            f"{table.where(index)}: the option {quoted([missing])} is empty. Only the last options may be."
        )
    return options


def _options(cell: Any, where: str) -> Sequence[str]:
    """Read the options from one cell: a list, a list saved as text, or ARC's `{"text": [...]}`."""
    value = unprinted(cell, where)
    value = value.get("text") if isinstance(value, dict) else value
    options = [text(item, where).strip() for item in value] if isinstance(value, list) else []
    if len(options) < 2 or "" in options:
        raise InputError(f'{where} needs two or more options, none empty. Write them as a list: ["red", "blue"].')
    return options


def _right_options(
    labels: Sequence[str], options: Sequence[Sequence[str]], places: Sequence[str], columns: Sequence[str]
) -> list[int]:
    """Convert each item's gold label to an option index. Labels must be all option texts, all letters or all numbers,
    and each must name exactly one option.
    """
    ways: dict[str, Callable[[Sequence[str]], Sequence[str]]] = {
        "the options' texts": lambda own: own,
        "letters": lambda own: list(ascii_uppercase[: len(own)]),
        "numbers from 0": lambda own: [str(number) for number in range(len(own))],
        "numbers from 1": lambda own: [str(number + 1) for number in range(len(own))],
    }
    if len(columns) > 1 and not all(tidy(column).isascii() and len(tidy(column)) == 1 for column in columns):
        ways["the columns' names"] = lambda own: [tidy(column) for column in columns[: len(own)]]
    readings = {
        way: [_matches(label, names_of(own)) for label, own in zip(labels, options, strict=True)]
        for way, names_of in ways.items()
    }
    fitting = {way: matches for way, matches in readings.items() if all(matches)}
    if not fitting:
        index = min(readings.values(), key=lambda matches: matches.count([])).index([])
        raise InputError(
            f"{places[index]}: {quoted([labels[index]])} names none of its options. "
            "Write all the labels in one way: as letters, as the options' texts, or as numbers."
        )
    rights = []
    for index, place in enumerate(places):
        named = sorted({option for matches in fitting.values() for option in matches[index]})
        if len(named) > 1:
            unused = "numbers" if "letters" in fitting else "letters"
            cause = f", since the labels could be {' or '.join(fitting)}" if len(fitting) > 1 else ""
            raise InputError(
                f"{place}: {quoted([labels[index]])} could name any of the options "
                f"{quoted([options[index][option] for option in named])}{cause}. Write the labels as {unused}."
            )
        rights.append(named[0])
    return rights


def _matches(label: str, names: Sequence[str]) -> list[int]:
    """Return the indices of the option names that equal a gold label, ignoring case only if none matches exactly."""
    exact = [index for index, name in enumerate(names) if name == label]
    bare = re.sub(r"\A\(?(\w)[).]\Z|\A(\d+)\.0\Z", r"\1\2", label).casefold()  # "(B)" is B, and a sheet's 2.0 is 2
    return exact or [index for index, name in enumerate(names) if name.casefold() in (label.casefold(), bare)]


def _checked_splits(
    cells: Sequence[str], groups: Sequence[str], contents: Sequence[str], places: Sequence[str]
) -> Sequence[str | None]:
    splits = [cell.casefold() for cell in cells]
    side_of: dict[str, tuple[str, str]] = {}
    for split, group, content, place in zip(splits, groups, contents, places, strict=True):
        if split not in (TRAIN, TEST):
            raise InputError(f"{place}: {quoted([split])} is not a split. Write train or test, or remove the column.")
        for name, key in (("prompt", content), ("group", group)):
            side, first_place = side_of.setdefault(key, (split, place))
            if side != split:
                raise InputError(
                    f"{place}: its {name} is on both sides of the split (see {first_place}), so the probe could learn "
                    f"it by heart. Keep each {name} on one side."
                )
    if TEST not in splits:
        raise InputError("No item has the split test. Add some, or remove the column to have folds made.")
    return splits


def items_fingerprint(rows: Sequence[ItemRow]) -> str:
    """Hash the items, ignoring their order, so that runs on different items are not compared with each other."""
    return fingerprint(
        sorted((row.prompt.strip(), row.options, row.right, row.group, row.split) for row in rows), digits=12
    )


def yes_or_no(value: str, where: str) -> bool:
    """Parse a yes/no label, such as "yes", "false" or "1". `where` is its location, for the error message."""
    if value.casefold() not in _LABELS:
        raise InputError(f"{where}: {quoted([value])} is not a label. Write yes or no (or true or false, or 1 or 0).")
    return _LABELS[value.casefold()]
